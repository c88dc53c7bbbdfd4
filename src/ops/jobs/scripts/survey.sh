# shellcheck shell=bash
# Prints a line for each node that the cluster has or may get, and a word for each thing that it has.
cat /etc/gcluster/{spare-,}nodes
[[ ! -e /etc/slurm/slurm.conf ]] || echo slurm
[[ ! -e /etc/gcluster/apptainer ]] || echo apptainer
[[ ! -e /usr/local/lib/gcluster/events ]] || echo events
[[ ! -e /var/lib/gcluster/guard/paused && ! -e /var/lib/gcluster/guard/reason ]] || echo pause
if grep -qsxF "$HOME" /etc/gcluster/shared; then
    echo shared-home
elif [[ -e /etc/gcluster/host ]]; then
    [[ ! $(stat -f -c %T .) =~ ^(nfs|lustre|gpfs|ceph|fhgfs|beegfs|smb2|cifs) ]] || echo shared-home
elif mountpoint -q /home; then
    echo shared-home
fi
! grep -qs deadline_job /usr/local/lib/gcluster/events || ! /usr/local/lib/gcluster/gcluster deadline-policy </dev/null &>/dev/null || echo deadlines
