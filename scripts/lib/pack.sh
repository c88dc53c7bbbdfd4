# shellcheck shell=bash
# Packs a folder that has bin, libexec and share. Each function takes that folder, and the one for its package.

SUMMARY=$(sed -n 's/^description = "\(.*\)"$/\1/p' Cargo.toml)

# write_manual PROGRAM SHARE
write_manual() {
    mkdir -p "$2"/{doc/gcluster,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
    git ls-files -z README.md CONTRIBUTING.md LICENSE config.example.toml docs examples |
        xargs -0 cp --parents --target-directory "$2/doc/gcluster"
    "$1" --quiet manpages "$2/man/man1"
    "$1" completions bash >"$2/bash-completion/completions/gcluster"
    "$1" completions zsh >"$2/zsh/site-functions/_gcluster"
    "$1" completions fish >"$2/fish/vendor_completions.d/gcluster.fish"
}

pack_archive() { tar --create --gzip --owner 0 --group 0 --file "$2/${1##*/}.tar.gz" --directory "${1%/*}" "${1##*/}"; }

# pack_wheel ROOT OUT VERSION PLATFORM...
pack_wheel() {
    local tree=$1.wheel name=gcluster-$3
    mkdir -p "$tree/$name".{data/data,dist-info/licenses}
    cp -Rl "$1/bin" "$tree/$name.data/scripts"
    cp -Rl "$1"/{libexec,share} "$tree/$name.data/data"
    cp LICENSE "$tree/$name.dist-info/licenses"
    cat - README.md >"$tree/$name.dist-info/METADATA" <<END
Metadata-Version: 2.4
Name: gcluster
Version: $3
Summary: $SUMMARY
License-Expression: MIT
License-File: LICENSE
Description-Content-Type: text/markdown

END
    {
        printf '%s\n' 'Wheel-Version: 1.0' 'Generator: gcluster' 'Root-Is-Purelib: false'
        printf 'Tag: py3-none-%s\n' "${@:4}"
    } >"$tree/$name.dist-info/WHEEL"
    wheel pack --dest-dir "$2" "$tree" >/dev/null
}

# pack_deb ROOT OUT VERSION ARCHITECTURE
pack_deb() {
    local tree=$1.deb
    mkdir -p "$tree/DEBIAN"
    cp -Rl "$1" "$tree/usr"
    mv "$tree"/usr/share/zsh/{site-functions,vendor-completions}
    mv "$tree"/usr/share/doc/gcluster/{LICENSE,copyright}
    cat >"$tree/DEBIAN/control" <<END
Package: gcluster
Version: $3
Architecture: $4
Maintainer: The gcluster developers
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: ca-certificates, openssh-client, rsync
Section: science
Priority: optional
Description: $SUMMARY
END
    dpkg-deb --build --root-owner-group -Zgzip -z6 "$tree" "$2" >/dev/null
}

# pack_rpm ROOT OUT VERSION ARCHITECTURE
pack_rpm() {
    cat >"$1.spec" <<END
Name: gcluster
Version: $3
Release: 1
Summary: $SUMMARY
License: MIT
Requires: ca-certificates, /usr/bin/ssh, rsync
AutoReqProv: no

%description
$SUMMARY.

%install
cp -R '$1' %{buildroot}/usr

%files
/usr/bin/gcluster
/usr/libexec/gcluster
/usr/share/doc/gcluster
/usr/share/man/man1/*
/usr/share/*/*completions*/*
/usr/share/zsh/site-functions/*
END
    # Its tools would take the other architecture's program for a mistake.
    rpmbuild --quiet -bb --target "$4-linux" --define "_topdir $1.rpm" --define "_rpmdir $2" \
        --define '_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' \
        --define '__os_install_post %{nil}' --define '_build_id_links none' --define '_binary_payload w6.gzdio' "$1.spec" >/dev/null
}
