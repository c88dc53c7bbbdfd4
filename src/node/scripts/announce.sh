# shellcheck shell=bash
# Ends the startup script on Google Cloud. Argument: the subnetwork's addresses.
mkdir -p /etc/gcluster
[[ -e /etc/gcluster/network && $(</etc/gcluster/network) == "$1" ]] || echo "$1" >/etc/gcluster/network
systemctl try-reload-or-restart ssh.service || systemctl try-reload-or-restart sshd.service

# gcluster dials only after this: sshguard would ban it for trying an account that is not there yet.
url=http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance/guest-attributes/hostkeys/gcluster
for _ in {1..100}; do
    read -r _ key _ </etc/ssh/ssh_host_ed25519_key.pub &&
        curl --fail --silent --show-error --max-time 10 --noproxy '*' -X PUT -H 'Metadata-Flavor: Google' --data-raw "$key" "$url" &&
        break
    sleep 3
done
