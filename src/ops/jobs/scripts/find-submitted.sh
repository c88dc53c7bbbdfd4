# shellcheck shell=bash
# Prints the id of the interactive job with this submission's id, once it has left the queue.
cd .gcluster/logs || exit
rm -f "$1".{record,sh,start}
record=$(grep -lsF "\"submission\":\"$1\"" ./*.json) || exit 0
job=${record//[^0-9]/}
for _ in {1..50}; do
    [[ $(squeue --noheader --jobs "$job" 2>/dev/null) ]] || break
    sleep 0.2
done
echo "$job"
