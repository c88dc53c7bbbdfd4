#!/bin/bash
# Powers this node off when a limit is reached. It needs no credentials and never touches NFS.
# It travels in user data, which is limited to 16 KB.
shopt -s nullglob
state=/var/lib/gcluster/guard run=/run/gcluster
role=worker idle=0 abandon=900 cut_at=0 cut_why='' notice=0 grace=1
booted=0 renewed=0 busy_at=0 sampled=0 warned=0 streak=0 node=''

load() {
    # shellcheck disable=SC1091
    source $state/limits
    now=$EPOCHSECONDS
    poll=$(((idle > 0 && idle < abandon ? idle : abandon) / 6))
    poll=$((poll < 2 ? 2 : poll > 30 ? 30 : poll))
    local name value
    # A file caught half-written keeps its last value.
    for name in booted renewed busy_at sampled warned streak; do
        read -r value 2>/dev/null <$run/$name && printf -v $name %s "$value"
    done
    return 0
}

# Sleeps without starting a process.
nap() { read -rt 1 -u 8; }

tell() {
    echo "$1"
    echo "$EPOCHSECONDS" >$run/warned
    local terminal
    for terminal in /dev/pts/[0-9]*; do
        printf '\r\n\a*** gcluster: %s ***\r\n' "$1" | timeout 2 dd of="$terminal" oflag=noctty conv=nocreat status=none &
    done
}

# Users' processes, and root's that came from a login; but not what holds their terminals open,
# nor srun, which would kill its tasks outright.
jobs_to_signal() {
    ps -eo pid=,uid=,comm:16=,cgroup:200= | awk '$3 !~ /^(sshd|systemd|\(sd-pam|tmux|screen|SCREEN|sudo|srun)/ &&
        (($2 >= 1000 && $2 < 60000) || /user\.slice|sshd?\.service/) { print $1 }'
}

# A closed port answers without costing its host anything.
answers() {
    local port said
    for port in 9 22; do
        said=$(LC_ALL=C timeout 3 bash -c ": </dev/tcp/$1/$port" 2>&1) && return
        [[ $said != *refused* ]] || return 0
    done
    return 1
}

# each_peer FUNCTION ARGUMENT...: the peers are the master's workers, or a worker's master.
each_peer() {
    local name address id started=()
    while read -r name address id; do
        "$1" "$name" "$address" "$id" "${@:2}" </dev/null &
        started+=($!)
        ((${#started[@]} % 32)) || wait "${started[@]: -32}"
    done <$state/peers
    ((${#started[@]} == 0)) || wait "${started[@]}" 2>/dev/null
}

remote() { timeout 60 ssh -o BatchMode=yes "$1" "$0 ${*:2}" 2>/dev/null; }

# For the bill: the latest time at which a node can still be running. Written in place, in case the disk is full.
runs_until() { echo $((EPOCHSECONDS + $4)) 1<>"$state/until/$3"; }

await_end() {
    while ((EPOCHSECONDS < $4)) && answers "$2"; do sleep 1; done
    answers "$2" || runs_until "${@:1:3}" 0
}

# power_off REASON SECONDS. The master goes last, since jobs save their work to its disk.
power_off() {
    local pids end=$((EPOCHSECONDS + $2)) patience=$((EPOCHSECONDS + ($2 * 3 + 3) / 4))
    echo "$1" >$state/reason
    tell "powering off in $2 s: $1. Jobs get SIGTERM now"
    mapfile -t pids < <(jobs_to_signal)
    kill -TERM "${pids[@]}" 2>/dev/null
    while ((EPOCHSECONDS < patience)) && kill -0 "${pids[@]}" 2>/dev/null; do sleep 0.5; done
    [[ $role != master ]] || each_peer await_end $end
    echo $((EPOCHSECONDS + 1)) 1<>$state/alive
    # Unmounting a dead master's NFS can take half an hour, and a worker's own disk ends with it.
    [[ $role == master ]] || systemd-run -q -p DefaultDependencies=no sh -c 'trap : TERM; sleep 60; timeout 9 sync -f /; poweroff -fn'
    systemctl poweroff -i || poweroff -f
    exec sleep 600
}

terminal_time() {
    local input output latest=0 terminals=(/dev/pts/[0-9]*)
    ((${#terminals[@]})) && while read -r input output; do
        # The guard's own warnings are no activity. The kernel moves these times only every 8 s.
        ((output > warned + 2 && output > input)) && input=$output
        ((input + 8 > latest)) && latest=$((input + 8))
    done < <(stat -c '%X %Y' "${terminals[@]}" 2>/dev/null)
    echo $((latest < now ? latest : now))
}

# Sets `usage` to the node's use of processors or network since the last sample, and `sign` if that is beyond doubt.
measure_usage() {
    local all own bytes name use seconds=$((now - sampled)) spare=1
    read -r _ all </sys/fs/cgroup/cpu.stat || all=$(awk '/^cpu / { printf "%.0f", ($2 + $3 + $4) * 1e4 }' /proc/stat)
    read -r _ own </sys/fs/cgroup/system.slice/gcluster-guard.service/cpu.stat
    bytes=$(awk 'NR > 2 { sub(":", " ") } NR > 2 && $1 != "lo" { n += $2 + $10 } END { printf "%.0f", n }' /proc/net/dev)
    # The master's own look-out for lost workers is not work.
    [[ $role != master ]] || while IFS='=' read -r name use; do
        [[ $use =~ ^[0-9]{1,18}$ ]] || continue
        if [[ $name == IP* ]]; then ((bytes -= use)); else ((own += use / 1000)); fi
    done < <(systemctl show gcluster-heal -p CPUUsageNSec,IPIngressBytes,IPEgressBytes)
    # Nor is a login that only asks about idleness.
    rm $run/asked && spare=12
    ((bytes - last_bytes > seconds * 10000 + spare * 100000)) && usage=network
    ((all - own - last_cpu > seconds * 50000 + spare * 250000)) && usage=cpu
    ((bytes - last_bytes > 50000000)) && sign=network
    ((all - own - last_cpu > 10000000)) && sign=cpu
    # A process that waits for a processor uses none, but is found runnable twice in a row.
    use=$(ps -eo s=,pid=,cgroup:200= | awk '$1 == "R" && !/gcluster-(guard|heal)/ { print $2 }')
    [[ $use && $runnable ]] && grep -qxF "$runnable" <<<"$use" && usage=cpu
    last_cpu=$((all - own)) last_bytes=$bytes runnable=$use
}

# Sets `sign` to a sign of work, and `failed` to the probes that gave no answer, which count as one.
sample() {
    local usage='' gpus=0 use probe
    measure_usage
    # shellcheck disable=SC1091
    source /etc/gcluster/node
    # nvidia-smi makes the device file on a node without a GPU too.
    if ((gpus)) && [[ -e /dev/nvidiactl ]]; then
        use=$(timeout -k 2 20 nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits)
        if [[ ! $use =~ ^[0-9[:space:]]+$ ]]; then failed=nvidia-smi; elif [[ $use == *[1-9]* ]]; then usage=gpu; fi
    fi
    # A timer's burst is no work, even if it falls into two samples.
    if [[ $usage ]]; then ((++streak < 3)) || sign=$usage; else streak=0; fi
    for probe in "$state"/busy/*; do
        use=$(timeout -k 2 30 "$probe") || use=
        case ${use##*$'\n'} in
        idle) ;;
        busy) sign="probe ${probe##*/}" ;;
        *) failed+=" ${probe##*/}" ;;
        esac
    done
    sign=${sign:-${failed:+failing-probe $failed}}
} 2>/dev/null

# note_work SECOND SIGN
note_work() { (($1 < busy_at)) || { busy_at=$1 && echo "$*" >$run/sign; }; }

# The master hears of a probe that fails twice in a row, and of its recovery, so that a listing asks only it.
report_failures() {
    local told=''
    [[ $failed == "$last_failed" ]] || { last_failed=$failed && return; }
    read -r told 2>/dev/null <$state/told
    [[ ${failed# } != "$told" ]] || return
    if [[ $role == master ]]; then "$0" failing master "$failed"; else remote master failing "$node" "$failed"; fi &&
        echo "$failed" >$state/told
}

# While a sign of work awaits its next samples, the node is not yet idle for long enough.
quiet_seconds() { echo $((streak && $1 - busy_at >= idle ? idle - 1 : $1 - busy_at)); }

note_if_alive() {
    answers "$2" || return
    echo "$EPOCHSECONDS" >"$run/seen.$3"
    runs_until "$@" $((abandon + 2 * poll + grace + 70))
}

is_lost() {
    local seen=0
    read -r seen 2>/dev/null <"$run/seen.$3"
    ((now - (seen > renewed ? seen : renewed > booted ? renewed : booted) > abandon))
}

leave_if_orphaned() { ! is_lost "$@" || echo "it has lost its master" >$run/end; }

# A worker that gives no answer is busy, until it has been gone long enough to have ended itself.
ask_quiet() {
    is_lost "$@" && return
    local reply
    reply=$(remote "$1" quiet)
    [[ $reply =~ quiet=([0-9]+) ]] && echo "${BASH_REMATCH[1]}" || echo 0
}

send() { is_lost "$@" || remote "$1" "${@:4}"; }

consider_idle() {
    local quiet lead=$((idle / 2 < 600 ? idle / 2 : 600))
    ((now >= ask_at && now - busy_at >= idle - lead)) || return
    quiet=$({ quiet_seconds "$now" && each_peer ask_quiet; } | sort -n | head -1)
    if ((quiet < idle - lead)); then
        ask_at=$((now + idle - lead - quiet)) off_at=0
    elif ((off_at == 0 || busy_at > off_at - idle + lead)); then
        off_at=$((now + lead)) ask_at=$((now + lead))
        each_peer send warn $lead
        tell "the cluster is idle, and powers off in $lead s unless it is used"
    elif ((quiet >= idle)); then
        each_peer send end
        echo "the cluster was idle" >$run/end
    else
        ask_at=$((now + idle - quiet))
        ((quiet >= idle - 2 * poll)) || off_at=0
    fi
}

# All that may block is here, so that it cannot delay a deadline.
watch() {
    local last_cpu=0 last_bytes=0 runnable='' ask_at=0 off_at=0 terminal sign baseline failed last_failed=''
    while load; do
        terminal=$(terminal_time)
        echo "$terminal" >$run/terminal
        sign='' failed='' baseline=$last_cpu
        [[ -e $state/launching ]] || sample
        ((baseline)) || sign=boot
        note_work "$renewed" gcluster
        note_work "$terminal" terminal
        [[ ! $sign ]] || note_work "$now" "$sign"
        echo "$busy_at" >$run/busy_at
        echo $streak >$run/streak
        echo "$now" >$run/sampled
        echo $((now + poll)) 1<>$state/alive
        if [[ ! -e $state/launching ]]; then
            each_peer note_if_alive
            report_failures
            [[ $role == master ]] || each_peer leave_if_orphaned
            [[ $role != master ]] || ((idle == 0)) || consider_idle
        fi
        while ((EPOCHSECONDS < now + poll)) && [[ ! $state/limits -nt $run/sampled ]]; do nap; done
        [[ ! $state/limits -nt $run/sampled ]] || ask_at=0 off_at=0
    done
}

guard() {
    local told=0 terminal=0 deadline
    exec 8<> <(:)
    watch &
    while load; do
        [[ ! -s $run/end ]] || power_off "$(<$run/end)" $((poll < 30 ? 2 : 30))
        read -r terminal 2>/dev/null <$run/terminal
        deadline=$((renewed > booted ? renewed : booted))
        if [[ -e $state/launching ]] && ((now > deadline + abandon && now > terminal + abandon)); then
            power_off "its launch was abandoned" 2
        fi
        # A node booted past its limit waits, so that its owner can raise the limit.
        deadline=$((cut_at > booted ? cut_at : booted + 600))
        if ((cut_at && now >= deadline - notice && told != deadline)); then
            told=$deadline
            tell "$cut_why in $((deadline - now)) s, and the cluster then powers off. \`gcluster limits\` can raise it"
        fi
        ((cut_at && now >= deadline - grace)) && power_off "$cut_why" $grace
        nap
    done
}

# set_limits ROLE IDLE ABANDON SECONDS_LEFT REASON, where 0 is off. Durations, since clocks differ.
set_limits() {
    local left=$4 line
    printf -v line 'role=%q idle=%d abandon=%d cut_at=%d cut_why=%q notice=%d grace=%d' "$1" "$2" "$3" \
        $((left ? EPOCHSECONDS + left : 0)) "$5" $((left / 2 < 600 ? left / 2 : 600)) \
        $((left / 5 < 120 ? left / 5 + 1 : 120)) || return
    echo "$line" >$state/limits.new && mv $state/limits.new $state/limits && return
    # The old file's block needs no room on a full disk. The spaces cover a longer line.
    printf '%-255s\n' "$line" 1<>$state/limits
}

machine=''
for file in /sys/devices/virtual/dmi/id/product_uuid /sys/class/net/e*/address; do
    [[ $machine ]] || read -r machine 2>/dev/null <"$file" || true
done

# shellcheck disable=SC1091
[[ ! -e /etc/gcluster/host ]] || source /usr/local/lib/gcluster/guard-on-host.sh

case $1 in
boot) # At each boot, with the limits of the launch. An image must not inherit another node's state.
    mkdir -p $run $state
    [[ -e $run/booted ]] && exit
    echo "$EPOCHSECONDS" >$run/booted
    if [[ $(cat $state/instance 2>/dev/null) != "id=$INSTANCE_ID" ]]; then
        rm -rf $state && mkdir -p $state/until $state/busy
        touch $state/launching $state/peers ${machine:+"$state/on.$machine"}
        set_limits "${@:2}" && echo "id=$INSTANCE_ID" >$state/instance
    fi
    cat $state/alive >>$state/offs 2>/dev/null || true
    ;;
run) # Without `boot`, this is an image that someone launched without gcluster.
    # Or else it is the same machine, and a full disk has stopped cloud-init.
    [[ -e $run/booted || ! -e $state/on.$machine ]] || INSTANCE_ID=$(cut -c4- $state/instance) "$0" boot
    [[ ! -e $run/booted ]] || guard
    ;;
set) set_limits "${@:2}" ;;
hold) # The node's lock. Each line of input renews it, and the lease of an unfinished launch.
    exec 9>$run/lock
    flock -w "$2" 9 || exec echo "@gcluster locked"
    load
    echo "@gcluster up $((now - booted))"
    while echo "$EPOCHSECONDS" >$run/renewed && read -rt 90 _; do :; done
    ;;
quiet)
    touch $run/asked
    load
    echo "quiet=$((now - sampled > 3 * poll + 60 ? 0 : $(quiet_seconds "$sampled")))"
    ;;
failing) # On the master: a node's name, and its probes that keep failing.
    echo "${*:3}" >"$state/failing.$2.$(awk -v name="$2" '$1 == name { print $3 }' $state/peers)"
    ;;
warn)
    touch $run/asked
    tell "the cluster is idle, and powers off in $2 s unless it is used"
    wait
    ;;
evict) # Slurm signals its own jobs.
    tell "this node is being reclaimed. Jobs get SIGTERM now"
    for pid in $(jobs_to_signal); do grep -qs slurm "/proc/$pid/cgroup" || kill -TERM "$pid"; done
    ;;
end) echo "the cluster was idle" >$run/end ;;
esac
