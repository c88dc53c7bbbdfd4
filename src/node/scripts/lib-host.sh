# shellcheck shell=bash
# The helpers for an existing host, where each change goes into a manifest before it is made. Part of lib.sh.
# On any other node they do nothing.

_gcluster_claim=/var/lib/gcluster-host/claim
# What outlives a claim, in lines of kind, cluster and value.
_gcluster_kept=/var/lib/gcluster-host/kept
# shellcheck disable=SC2034 # for the scripts that source this
host_ssh_port=22 gcluster_host_gpus='' host_uid=''
# shellcheck disable=SC1091
[[ ! -e /etc/gcluster/host ]] || source /etc/gcluster/host

gcluster_is_existing_host() { [[ -e $_gcluster_claim/manifest ]]; }

# gcluster_ran_before SERVICE...: whether one of these ran when the host joined the cluster.
gcluster_ran_before() { gcluster_is_existing_host && grep -qxFf <(printf '%s.service\n' "$@") $_gcluster_claim/active; }

# A plugin's script that runs as a user can only change that user's files.
_gcluster_takes_notes() { ((EUID == 0)) && gcluster_is_existing_host; }

_gcluster_is_noted() { grep -qsxF -- "$1"$'\t'"$2" $_gcluster_claim/manifest; }

# _gcluster_note KIND VALUE
_gcluster_note() {
    if _gcluster_takes_notes && ! _gcluster_is_noted "$1" "$2"; then
        printf '%s\t%s\n' "$1" "$2" >>$_gcluster_claim/manifest || exit
    fi
}

# _gcluster_noted KIND: the latest first.
_gcluster_noted() { tac $_gcluster_claim/manifest | awk -F'\t' -v kind="$1" '$1 == kind { print $2 }'; }

_gcluster_note_parents() {
    [[ ! ${1%/*} || -e ${1%/*} ]] || { _gcluster_note_parents "${1%/*}" && _gcluster_note parent "${1%/*}"; }
}

# gcluster_note_file FILE: `terminate` puts it back as it is now, or deletes it if it is not there yet.
gcluster_note_file() {
    _gcluster_takes_notes || return 0
    local file=$1
    [[ $file == /* ]] || file=$PWD/$file
    case $file in /etc/gcluster/* | /etc/ssh/gcluster/* | /usr/local/lib/gcluster/* | /var/cache/gcluster/* | /var/lib/gcluster/* | /run/*) return 0 ;; esac
    if _gcluster_is_noted file "$file" || _gcluster_is_noted blocks "$file"; then return 0; fi
    _gcluster_note_parents "$file"
    [[ ! -e $file && ! -L $file ]] || (cd / && cp -a --parents "${file#/}" $_gcluster_claim/saved) || exit
    _gcluster_note "${2:-file}" "$file"
}

# gcluster_note_folder FOLDER: `terminate` deletes it, with all that it holds. It must not be there yet.
gcluster_note_folder() {
    if ! _gcluster_takes_notes || _gcluster_is_noted folder "$1"; then return 0; fi
    [[ ! -e $1 ]] || gcluster_fail "this host has its own $1, which gcluster will not replace"
    _gcluster_note_parents "$1"
    _gcluster_note folder "$1"
}

# gcluster_note_mount FOLDER: `terminate` unmounts it.
gcluster_note_mount() {
    if ! _gcluster_takes_notes || _gcluster_is_noted mount "$1"; then return 0; fi
    _gcluster_note_parents "$1/."
    _gcluster_note mount "$1"
}

# gcluster_note_account NAME: `terminate` ends its processes, and deletes it. It must not be there yet.
gcluster_note_account() {
    getent group "$1" >/dev/null || _gcluster_note group "$1"
    _gcluster_note account "$1"
}

# _gcluster_keep KIND VALUE: only `terminate --purge` removes it.
_gcluster_keep() {
    _gcluster_takes_notes || return 0
    local line
    printf -v line '%s\t%s\t%s' "$1" "$(<$_gcluster_claim/cluster)" "$2"
    { awk -F'\t' -v kind="$1" -v value="$2" '$1 != kind || $3 != value' $_gcluster_kept && echo "$line"; } >$_gcluster_kept.new &&
        mv $_gcluster_kept.new $_gcluster_kept || exit
}

_gcluster_is_kept() { awk -F'\t' -v kind="$1" -v value="$2" '$1 == kind && $3 == value { found = 1 } END { exit !found }' $_gcluster_kept; }

# gcluster_note_home UID FOLDER, for an account that gcluster makes. It takes over an earlier cluster's home.
gcluster_note_home() {
    _gcluster_takes_notes || return 0
    local owner
    if [[ -e $2 ]] && _gcluster_is_kept home "$2"; then
        owner=$(stat -c %u "$2")
        [[ $owner == "$1" ]] || chown -R --no-dereference --from="$owner" "$1:$1" "$2"
    elif [[ -e $2 ]]; then
        gcluster_fail "$2 is someone else's; choose another name for that account"
    fi
    _gcluster_keep home "$2"
}

# gcluster_on_release NAME <SCRIPT: `terminate` runs it with bash, once the cluster's jobs and services have ended.
gcluster_on_release() {
    if _gcluster_takes_notes; then cat >"$_gcluster_claim/on-release/$1" || exit; fi
}

_gcluster_packages() {
    if command -v dpkg-query >/dev/null; then
        dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' | awk '$1 != "not-installed" && $1 != "config-files" { print $2 }'
    else
        rpm --query --all --queryformat '%{NAME}\n'
    fi | LC_ALL=C sort -u
}

# Before and after each package command, in its turn. One that was cut short is made up for by the next.
_gcluster_note_packages() {
    _gcluster_takes_notes || return 0
    local before=$_gcluster_claim/packages cluster
    if [[ -e $before ]]; then
        cluster=$(<$_gcluster_claim/cluster)
        _gcluster_packages | LC_ALL=C comm -13 $before - | sed "s/^/package\t$cluster\t/" >>$_gcluster_kept && rm $before || exit
    fi
    [[ $1 != before ]] || { _gcluster_packages >$before.new && mv $before.new $before; } || exit
}

# gcluster_private_ports NAME PORT...: only the cluster's hosts can connect to these ports or ranges.
gcluster_private_ports() {
    _gcluster_takes_notes || return 0
    mkdir -p /etc/gcluster/private-ports
    echo "${*:2}" >"/etc/gcluster/private-ports/$1" || exit
    _gcluster_firewall || gcluster_fail "nftables does not work here, so the cluster's ports cannot be kept to its hosts"
}

# Spark, Ray and MPI also listen on ports that nobody chooses, so gcluster's accounts answer no other machine.
_gcluster_firewall() {
    gcluster_is_existing_host || return 0
    local hosts ports users
    hosts=$({ echo 127.0.0.1; cut -d' ' -f2 /etc/gcluster/nodes 2>/dev/null || true; } | sort -u | paste -sd,)
    ports=$(cat /etc/gcluster/private-ports/* | xargs -n 1 | sort -u | paste -sd,)
    users=$({ _gcluster_noted account | xargs -r getent passwd || true; } | cut -d: -f3 | paste -sd,)
    nft --file - <<END
table inet gcluster
delete table inet gcluster
table inet gcluster {
    chain input {
        type filter hook input priority -1
        iif lo accept
        ip saddr { $hosts } accept
        tcp dport { $ports } drop
    }
    chain output {
        type filter hook output priority -1
        oif lo accept
        ip daddr { $hosts } accept
        ${users:+"meta skuid { $users } tcp flags & (syn | ack) == syn | ack drop"}
    }
}
END
}

# Passes on those lines of a listing of GPUs, each with its index first, that the cluster may use.
gcluster_own_gpus() { awk -F', ' -v chosen=",$gcluster_host_gpus," 'chosen == ",," || $1 !~ /^[0-9]+$/ || index(chosen, "," $1 ",")'; }

# The cluster's: all of gcluster's own accounts', and of any other only what came from its logins and its Slurm.
_gcluster_processes() {
    {
        _gcluster_noted account | xargs -r -n 1 pgrep --euid
        grep -lszE '^(GCLUSTER_LOGIN|SLURM_JOB_ID)=' /proc/[0-9]*/environ | cut -d/ -f3
    } 2>/dev/null | sort -u
}

# Those that gcluster has set up, less any that the host ran before.
_gcluster_services() { sed 's/$/.service/' /var/lib/gcluster/services 2>/dev/null | grep -vxFf $_gcluster_claim/active || true; }

# _gcluster_stop_work SECONDS: ends the cluster's jobs, services and logins, and nothing else of the host's.
_gcluster_stop_work() {
    local pids unit end=$((SECONDS + $1))
    # Or it would start the jobs that wait.
    systemctl stop gcluster-sshd slurmctld 2>/dev/null
    mapfile -t pids < <(_gcluster_processes)
    kill -TERM "${pids[@]}" 2>/dev/null
    while ((SECONDS < end)) && kill -0 "${pids[@]}" 2>/dev/null; do sleep 0.2; done
    for unit in gcluster-events $(_gcluster_services | tac); do systemctl stop "$unit" 2>/dev/null; done
    ! grep -qsx slurmd /var/lib/gcluster/services || pkill -KILL -x slurmstepd
    for _ in {1..50}; do
        mapfile -t pids < <(_gcluster_processes)
        kill -KILL "${pids[@]}" 2>/dev/null || break
        sleep 0.1
    done
    return 0
}

# In the place of a power-off. The mark lasts until the next start, or the host's next boot.
_gcluster_halt() {
    touch /run/gcluster-stopped
    _gcluster_stop_work "$1"
    systemctl stop --no-block gcluster-guard
}
