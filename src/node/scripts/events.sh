#!/bin/bash
# On the master: keeps the history of what happens to the cluster, posts it to the `notify` addresses, and
# carries out `run --down`. It needs no credentials.
shopt -s nullglob
export LC_ALL=C.UTF-8 TZ=UTC0 TMPDIR=/run
state=/var/lib/gcluster/events guard=/var/lib/gcluster/guard run=/run/gcluster
history=$state/history.jsonl cluster='' abandon=900 us=$'\x1f'
declare -A announced=() known=() misses=()
read -r cluster <$state/cluster

# record EVENT TEXT [FIELDS]. The text loses what JSON would have to escape, so it also serves as plain text.
record() {
    local text=${2//\"/\'} line
    text=${text//\\//} text=${text//[^[:print:]]/?}
    printf -v line '{"format":1,"cluster":"%s","time":"%(%FT%TZ)T","event":"%s",%s"text":"%s"}' \
        "$cluster" -1 "$1" "${3:+$3,}" "$cluster: $text"
    post_to_all "$line"
    echo "$line" >>$history
}

# post FORMAT URL LINE. The address is a secret, so it goes into no argv and no log.
post() {
    local text=${3##*,\"text\":\"} type=application/json body=$3 url=${2//\\/\\\\} status
    text=${text%\"\}}
    case $1 in
    slack) text=${text//'&'/'&amp;'} text=${text//'<'/'&lt;'} body="{\"text\":\"${text//'>'/'&gt;'}\"}" ;;
    discord) body="{\"content\":\"$text\",\"allowed_mentions\":{\"parse\":[]}}" ;;
    ntfy) type=text/plain body=$text ;;
    esac
    status=$(curl --config - --silent --fail --globoff --max-time 10 --retry 3 --retry-connrefused --output /dev/null \
        --write-out '%{http_code}' --header "Content-Type: $type" --data-raw "$body" <<<"url = \"${url//\"/\\\"}\"") && return
    [[ $2 =~ //([^/]*@)?([^/?#]*) ]]
    echo "${BASH_REMATCH[2]} ${status:-000}" >$state/undelivered
}

# Only the service posts, since a login's processes may end with it. Others leave their lines for it.
post_to_all() {
    local format url
    [[ ${is_service-} ]] || { echo "$1" >>$run/outbox && return; }
    while read -r format url; do
        [[ ! $url ]] || post "$format" "$url" "$1" </dev/null &
    done </etc/gcluster/notify
}

post_outbox() {
    local line
    [[ -s $run/outbox ]] && mv $run/outbox $run/outbox.taken || return 0
    while IFS= read -r line; do post_to_all "$line"; done <$run/outbox.taken
}

is_paused() { [[ -e $guard/paused || -e $guard/reason || -s $run/end ]]; }

# Once between one start and the next.
record_power_off() {
    [[ -e $run/power-off-recorded ]] && return
    : >$run/power-off-recorded
    if [[ -e /etc/gcluster/host ]]; then record power_off "stopping: $1"; else record power_off "powering off: $1"; fi
}

# Once an array has ended, all of its tasks are one event. `remembered` has the jobs that Slurm has not yet forgotten.
record_job() {
    local tasks=0 failed=0 id result code elapsed name status=0 ending=completed took what
    local -A recorded=()
    while IFS='|' read -r id result code elapsed name; do
        result=${result%% *} what=$name took=$elapsed
        [[ ! $result =~ ^(PENDING|RUNNING|REQUEUED|COMPLETING|SUSPENDED)$ ]] || return
        ((++tasks))
        recorded[$id]=true
        if [[ $result != COMPLETED ]] && ((failed++ == 0)); then
            [[ $result != FAILED || ! $(compgen -G "/home/*/.gcluster/logs/$id.over127") ]] || code=$((${code%:*} | 128)):0
            ending=${result,,} status=$((${code%:*} ? ${code%:*} : ${code#*:} ? ${code#*:} + 128 : 1))
        fi
    done < <(timeout 20 sacct --noheader --allocations --allusers --parsable2 --jobs "$1" --format jobid,state,exitcode,elapsed,jobname)
    ((tasks)) || return
    # The history may have only some of an array's tasks so far.
    while read -r id; do
        [[ ${recorded[$id]-} ]] || return
    done < <(cut -d"$us" -f1 <<<"$remembered" | grep -E "^$1_[0-9]+\$")
    # For `logs`, since the history does not say where a job's output went.
    cut -d"$us" -f2- <<<"$remembered" | grep -m1 "^$1$us" | grep -vF /.gcluster/logs/ >>$state/outputs
    local job="job $1 (${what:0:60})" fields="\"job\":\"$1\",\"state\":\"$ending\",\"exit_code\":$status"
    case $((tasks > 1)),$ending in
    0,completed) record job_finished "$job finished after $took" "$fields" ;;
    0,failed) record job_failed "$job failed with status $status after $took" "$fields" ;;
    0,*) record job_failed "$job ended as $ending after $took" "$fields" ;;
    1,completed) record job_finished "all $tasks tasks of job $1 finished" "$fields" ;;
    *) record job_failed "$failed of the $tasks tasks of job $1 failed" "$fields" ;;
    esac
    announced[$1]=true
}

# Sets `queued` to the jobs in the queue, and fails if Slurm does not answer. Its history lags its queue.
check_jobs() {
    local recent remembered='' job jobs began=$EPOCHSECONDS start
    [[ -e /etc/slurm/slurm.conf ]] && queued=$(timeout 5 squeue --noheader --all --format %F) || return
    printf -v start '%(%FT%T)T' "$since"
    recent=$(timeout 5 sacct --noheader --allocations --allusers --parsable2 --starttime "$start" --format jobid,jobname) || return
    is_behind=false
    mapfile -t jobs < <(awk -F'[_+|]' '/^[0-9]/ && $NF != "gcluster-check" && !seen[$1]++ { print $1 }' <<<"$recent")
    for job in "${jobs[@]}"; do
        [[ ${announced[$job]-} || $'\n'$queued$'\n' == *$'\n'$job$'\n'* ]] && continue
        [[ $remembered ]] ||
            remembered=$(timeout 5 squeue --noheader --all --states all --Format "JobArrayID:$us,ArrayJobID:$us,STDOUT:$us,STDERR:") || return
        record_job "$job" || is_behind=true
    done
    $is_behind || since=$((began - 300 > since ? began - 300 : since))
} 2>/dev/null

# The guard probes every worker in each of its rounds, so only one that it has missed is probed here.
answers() {
    local seen=0
    read -r seen 2>/dev/null <"$run/seen.$2"
    ((seen >= sampled)) || timeout 2 bash -c ": </dev/tcp/$1/22" 2>/dev/null
}

record_loss() {
    [[ -e $state/lost.$1 || -e $run/removed.$2 ]] && return
    echo "$2" >"$state/lost.$1"
    record node_lost "$1 ($2) is lost" "\"node\":\"$1\""
}

check_nodes() {
    local name address id lost sampled=0 probes=0
    local -A current=()
    read -r sampled 2>/dev/null <$run/sampled
    while read -r name address id; do
        current[$name]=$id
        [[ ${known[$name]-$id} == "$id" ]] || record_loss "$name" "${known[$name]}"
        if [[ -e $run/gone.$id ]]; then
            record_loss "$name" "$id"
        elif read -r lost 2>/dev/null <"$state/lost.$name"; then
            [[ $lost != "$id" ]] || { read -r lost 2>/dev/null <"$run/seen.$id" && ((lost >= sampled)); } || continue
            rm -f "$state/lost.$name"
            if [[ ${known[$name]-} == "$id" ]]; then
                record node_back "$name answers again" "\"node\":\"$name\""
            else
                record node_replaced "$name is replaced by $id" "\"node\":\"$name\""
            fi
        elif ((probes > 4)); then
            continue
        elif answers "$address" "$id"; then
            misses[$id]=0
        else
            ((++probes))
            ((++misses[$id] < 3)) || record_loss "$name" "$id"
        fi
    done <$guard/peers
    for name in "${!known[@]}"; do
        [[ ${current[$name]-} ]] || { record_loss "$name" "${known[$name]}"; unset 'known[$name]'; }
    done
    for name in "${!current[@]}"; do known[$name]=${current[$name]}; done
}

check_budget() {
    local second=0 dollars
    read -r second dollars 2>/dev/null <$state/budget
    ((second > 0 && EPOCHSECONDS >= second)) && [[ $dollars != "${warned_of-}" ]] || return 0
    warned_of=$dollars
    grep -qsF "\"budget\":$dollars," $history ||
        record budget_warning "80% of the budget of \$$dollars is spent, with spot counted at its cap" "\"budget\":$dollars"
}

# Each file has one job's secrets. A command that was killed leaves one that names no job.
forget_secrets() {
    local file job
    for file in "$run"-secrets/*/*.env; do
        if read -r job 2>/dev/null <"${file%.env}.job"; then
            [[ ${announced[$job]-} ]] || continue
        else
            [[ $(find "$file" -mmin +10) ]] || continue
        fi
        rm -f "$file" "${file%.env}.job"
    done
}

# A command holds the cluster up while it still sends or fetches files. One that has left it to its user also
# waits for the user's own work.
is_held() {
    local file second kind busy_at=0
    # shellcheck disable=SC1091
    abandon=$(source $guard/limits && echo "$abandon")
    read -r busy_at 2>/dev/null <$run/busy_at
    for file in "$run"/hold.*; do
        read -r second kind <"$file" || return 0
        [[ ! $kind ]] || ((busy_at < second)) || second=$busy_at
        ((EPOCHSECONDS - second > abandon)) || return 0
    done
    ! flock -n $run/lock true
}

check_down() {
    local name reason="its queue was empty, and \`run --down\` had asked for that" callers=()
    local requests=("$state"/down.*)
    if [[ ! ${requests[*]} || $queued ]] || is_held; then empty_rounds=0 && return; fi
    # The last job's end is told first.
    ((++empty_rounds > 12)) || { ((empty_rounds > 1)) && ! $is_behind; } || return
    touch $guard/paused
    rm -f "${requests[@]}"
    record_power_off "$reason"
    while read -r name _; do
        timeout 20 ssh -o BatchMode=yes "$name" "cat >$run/end" <<<"$reason" &>/dev/null &
        callers+=($!)
    done <$guard/peers
    ((${#callers[@]} == 0)) || wait "${callers[@]}"
    echo "$reason" >$run/end
}

# A dead address holds the shutdown up for three seconds at most.
finish() {
    if [[ -s $guard/reason ]]; then
        record_power_off "$(<$guard/reason)"
    elif [[ $(systemctl list-jobs --no-legend) =~ (poweroff|halt)\.target ]]; then
        record_power_off "its master was shut down"
    fi
    post_outbox
    for _ in {1..30}; do [[ $(jobs -r) ]] && sleep 0.1; done
    exit 0
}

serve() {
    local job queued='' is_behind=false is_ending=false empty_rounds=0 tick=0 since=$EPOCHSECONDS is_service=true
    # A copy of the master's disk must not speak for its cluster.
    [[ $(<$state/instance) == "$(<$guard/instance)" ]] || exit 0
    exec 8<> <(:)
    trap finish TERM
    read -r since <$state/began
    while read -r job; do announced[$job]=true; done < <(sed -nE 's/.*"job":"([0-9]+)".*/\1/p' $history 2>/dev/null)
    # It was stopped, and has been booted to be read or started.
    ! is_paused || { : >$run/power-off-recorded && rm -f $state/down.*; }
    : >$run/events-began
    while [[ ! $0 -nt $run/events-began ]]; do
        # A line that has been taken would be lost if the service ended before posting it.
        trap 'is_ending=true' TERM
        post_outbox
        [[ ! -s $guard/reason ]] || record_power_off "$(<$guard/reason)"
        trap finish TERM
        ! $is_ending || finish
        if ((tick++ % 4 == 0)); then
            check_jobs && forget_secrets && check_down
            if is_paused; then known=(); else check_nodes; check_budget; fi
        fi
        read -rt 1 -u 8
    done
    exec "$0" serve
}

case $1 in
serve) serve ;;
budget) # SECONDS until 80% of these DOLLARS are spent, or nothing. In place, in case the disk is full.
    printf '%-60s\n' "${2:+$((EPOCHSECONDS + $2)) $3}" 1<>$state/budget
    ;;
deadline) # JOB EVENT TEXT ONCE
    { $5 && grep -qsF "\"event\":\"$3\",\"deadline_job\":\"$2\"," $history; } || record "$3" "$4" "\"deadline_job\":\"$2\""
    ;;
stopping) # The service waits for its posts as it ends, so they are out before the master can lose power.
    record_power_off "\`gcluster stop\` was run"
    [[ ! $(</etc/gcluster/notify) ]] || systemctl try-restart gcluster-events
    ;;
hold) # ID. Asks for a stop once the queue is empty. Each line of input renews the hold.
    echo "$EPOCHSECONDS" >"$run/hold.$2" && touch "$state/down.$2" || exit
    echo "held $(sed -E 's/.*abandon=([0-9]+).*/\1/' $guard/limits)"
    while read -rt 90 _ && [[ -e $run/hold.$2 && $(<"$run/hold.$2") != *user ]]; do echo "$EPOCHSECONDS" >"$run/hold.$2"; done
    ;;
leave) echo "$EPOCHSECONDS user" >"$run/hold.$2" ;;
release) rm -f "$run/hold.$2" ;;
withdraw) rm -f "$state/down.$2" "$run/hold.$2" ;;
await) for _ in {1..50}; do grep -qsF "\"job\":\"$2\"," $history && break; sleep 0.2; done ;;
esac
