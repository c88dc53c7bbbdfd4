#!/bin/bash
# Gives this host back: undoes all that its manifest has, and reports what stays. It can run twice.
# shellcheck disable=SC2154 # lib-host.sh comes first
shopt -s nullglob
status=0 saved=$_gcluster_claim/saved
failed() { echo "cannot $*" && status=1; }

# each KIND FUNCTION
each() {
    local value values
    mapfile -t values < <(_gcluster_noted "$1")
    for value in "${values[@]}"; do "$2" "$value"; done
}

# A package's service would otherwise run on, with settings that are gone.
package_units() {
    awk -F'\t' '$1 == "package" && $3 != "nftables" { print $3 }' "$_gcluster_kept" |
        if command -v dpkg-query >/dev/null; then xargs -r dpkg-query --listfiles; else xargs -r rpm --query --list; fi 2>/dev/null |
        sed -nE 's,^(/usr)?/lib/systemd/system/([^/@]+\.(service|socket|timer|target|path))$,\2,p'
}

end_services() {
    local units stopped disabled
    units=$(package_units && sed 's/$/.service/' /var/lib/gcluster/services 2>/dev/null; _gcluster_noted unit)
    mapfile -t stopped < <(systemctl list-units --plain --no-legend --state=active,activating | awk '{ print $1 }' |
        grep -x -e 'gcluster-.*\.service' -e "${units:--}" | grep -vxFf "$_gcluster_claim/active")
    mapfile -t disabled < <(systemctl list-unit-files --no-legend --state=enabled | awk '{ print $1 }' |
        grep -xFf <(echo "${units:--}") | grep -vxFf "$_gcluster_claim/enabled")
    ((${#stopped[@]} == 0)) || systemctl stop "${stopped[@]}" || failed "stop ${stopped[*]}"
    ((${#disabled[@]} == 0)) || systemctl disable --quiet --no-reload "${disabled[@]}" 2>/dev/null || failed "disable ${disabled[*]}"
    # One that has failed would leave the host "degraded", and its name unusable until a reload.
    systemctl reset-failed 'gcluster-*' 2>/dev/null
    grep -vxFf "$_gcluster_claim/enabled" <<<"$units" | xargs -r systemctl reset-failed 2>/dev/null
    rm -f /etc/systemd/system/multi-user.target.wants/gcluster-*.service
}

# Its server may be gone, so the folder itself is not looked at.
unmount() {
    systemctl reset-failed "$(systemd-escape --path --suffix mount "$1")" 2>/dev/null
    grep -qF " ${1// /\\040} " /proc/mounts || return 0
    timeout 20 umount --no-canonicalize "$1" 2>/dev/null || umount --no-canonicalize --internal-only --force --lazy "$1" || failed "unmount $1"
}

delete_account() {
    local uid
    uid=$(id -u "$1" 2>/dev/null) || return 0
    ((uid < 1000)) || [[ ! $(find /scratch -xdev -uid "$uid" -print -quit 2>/dev/null) ]] || _gcluster_keep scratch "$uid"
    systemctl stop "user@$uid.service" "user-runtime-dir@$uid.service" 2>/dev/null
    find /tmp /var/tmp /dev/shm -xdev -depth -uid "$uid" -delete 2>/dev/null
    userdel "$1" || failed "delete the account $1"
}

delete_group() { ! getent group "$1" >/dev/null || groupdel "$1" || failed "delete the group $1"; }

restore() {
    if [[ -e $saved$1 || -L $saved$1 ]]; then
        cp -a --remove-destination "$saved$1" "$1" 2>/dev/null || cat "$saved$1" >"$1"
    else
        rm -f "$1"
    fi || failed "restore $1"
    rm -f "$1.new"
}

# Whatever else has been written in the file meanwhile stays.
remove_blocks() {
    local rest
    [[ -e $1 ]] || return 0
    rest=$(sed '/^# BEGIN gcluster /,/^# END gcluster /d' "$1") || { failed "read $1" && return; }
    if [[ $rest == "$(cat "$saved$1" 2>/dev/null)" ]]; then
        restore "$1"
    else
        sed -i '/^# BEGIN gcluster /,/^# END gcluster /d' "$1" || failed "write $1"
    fi
}

delete_folder() { rm -rf --one-file-system "$1" || failed "delete $1"; }

delete_parent() { rmdir "$1" 2>/dev/null || true; }

if grep -qsxF "gcluster-id=$GCLUSTER_ID" "$_gcluster_claim/labels"; then
    rm -f "$_gcluster_claim/complete"
    systemctl stop gcluster-guard 2>/dev/null
    # A package command that is cut short would leave the host's packages broken.
    exec 7>/run/gcluster-packages.lock
    flock 7
    _gcluster_note_packages after
    _gcluster_stop_work 10
    # A plugin's fault must not keep the host from being given back.
    for script in "$_gcluster_claim"/on-release/*; do
        said=$(timeout 300 bash "$script" 2>&1) || echo "@gcluster warning.${script##*/}=${said##*$'\n'}"
    done
    each mount unmount
    exported=$(cat /etc/exports.d/gcluster.exports 2>/dev/null)
    rm -f /etc/exports.d/gcluster.exports
    [[ ! $exported ]] || exportfs -ra
    end_services
    each account delete_account
    each group delete_group
    each file restore
    each blocks remove_blocks
    each folder delete_folder
    ! _gcluster_noted file | grep -q '^/etc/ld\.so\.conf' || ldconfig
    # The account tools keep a copy of each file as it was before their last change.
    for file in /etc/{passwd,shadow,group,gshadow,subuid,subgid}; do
        ! cmp -s "$file" "$saved$file" || restore "$file-"
    done
    ! command -v nft >/dev/null || printf '%s table inet gcluster\n' add delete | nft --file - 2>/dev/null
    systemctl daemon-reload
    systemctl kill --signal HUP systemd-logind.service 2>/dev/null
    ((status == 0)) || exit 1
    for folder in /etc/gcluster /etc/ssh/gcluster /usr/local/lib/gcluster /var/{lib,cache}/gcluster /run/gcluster{,-secrets}; do
        delete_folder "$folder"
    done
    each parent delete_parent
    ! _gcluster_is_noted parent /scratch || [[ ! -e /scratch ]] || _gcluster_keep parent /scratch
    rm -f /run/gcluster-{stopped,apt-updated,packages.lock}
    ((status == 0)) && rm "$_gcluster_claim/labels" && rm -rf "$_gcluster_claim" || exit
fi
[[ -e $_gcluster_kept && ! -e $_gcluster_claim ]] || exit 0
awk -F'\t' -v cluster="$GCLUSTER_CLUSTER" '$1 == "package" || $2 == cluster { all[$1] = all[$1] " " $3 }
    END { for (kind in all) print "@gcluster " kind "=" all[kind] }' "$_gcluster_kept"
[[ -s $_gcluster_kept ]] || rm -rf "${_gcluster_claim%/*}"
