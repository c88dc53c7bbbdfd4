#!/bin/bash
# The two-minute warning. `await` polls for the cloud's notice, or waits for the given end of a capacity block; `act`
# does what a notice calls for.
here=${0%/*} node=
read -r vendor 2>/dev/null </sys/devices/virtual/dmi/id/sys_vendor
# shellcheck disable=SC1091
source /etc/gcluster/node

is_noticed() {
    local service=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254} token
    local ask=(curl --silent --fail --noproxy '*' --max-time 2)
    if [[ $vendor == Google* ]]; then
        service=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1
        [[ $("${ask[@]}" --header 'Metadata-Flavor: Google' "$service/instance/preempted") == TRUE ]]
        return
    fi
    token=$("${ask[@]}" --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 60' "${service%/}/latest/api/token") &&
        "${ask[@]}" --header @- "${service%/}/latest/meta-data/spot/instance-action" <<<"X-aws-ec2-metadata-token: $token"
}

drain() {
    [[ $node == master ]] || timeout 30 ssh -n -o BatchMode=yes master "$here/drain $1 $node"
    timeout 60 "$here/drain" "$1" "$node"
}

if [[ $1 == await && ${2-} ]]; then
    while ((EPOCHSECONDS < $2 - 125)); do sleep 5; done
elif [[ $1 == await ]]; then
    until sleep 5 && is_noticed; do :; done
fi
drain eviction &
"$here/guard" evict
wait
# A change to the cluster in the meantime would open the node to jobs again.
while sleep 5; do drain removal >/dev/null; done
