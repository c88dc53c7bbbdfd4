# shellcheck shell=bash
# On Google Cloud, a worker that powers off keeps its disk, which bills, unless it has the API delete it.
# The unit is made anew at each boot, so that no image has it, and no master gets it from one.
delete_self() {
    local ask=(curl --fail --silent --max-time 5 --noproxy '*' -H 'Metadata-Flavor: Google') name zone project token
    local service=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1
    local api=${CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE:-https://compute.googleapis.com/compute/v1/}
    [[ $(systemctl list-jobs --no-legend) =~ (poweroff|halt)\.target ]] || return 0
    name=$("${ask[@]}" "$service/instance/name") && zone=$("${ask[@]}" "$service/instance/zone") &&
        project=$("${ask[@]}" "$service/project/project-id") &&
        [[ $("${ask[@]}" "$service/instance/service-accounts/default/token") =~ \"access_token\":\ *\"([^\"]+) ]] || return
    token=${BASH_REMATCH[1]}
    curl --fail --silent --show-error --output /dev/null --max-time 10 --retry 2 -X DELETE -H @- <<<"Authorization: Bearer $token" \
        "${api%/}/projects/$project/zones/${zone##*/}/instances/$name?requestId=$(</proc/sys/kernel/random/uuid)"
}
{ declare -f delete_self && echo delete_self; } >/run/gcluster-delete-self
systemd-run --quiet --unit gcluster-delete-self --remain-after-exit -p EnvironmentFile=-/etc/environment -p TimeoutStopSec=45 \
    -p 'After=network-online.target nss-lookup.target' -p 'ExecStop=/bin/bash /run/gcluster-delete-self' true
