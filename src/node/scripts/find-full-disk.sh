#!/bin/bash
# Reports a disk on which gcluster cannot write, and what takes the most room on it.
while read -r blocks size files free_files folder; do
    ((blocks * size < 256 << 10 || (files > 0 && free_files < 16))) || continue
    disk=$(stat -c %m "$folder")
    largest=$(timeout 20 du -ahx --max-depth 3 "$disk" 2>/dev/null | sort -rh |
        awk -v disk="$disk" '$2 != disk && shown++ < 5 { $1 = $1; print }' | paste -sd,)
    echo "@gcluster full_disk=$disk is full${largest:+; the largest there: ${largest//,/, }}"
    break
done < <(stat -f -c '%f %S %c %d %n' /var/lib/gcluster /etc/gcluster /tmp / 2>/dev/null)
