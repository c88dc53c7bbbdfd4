#!/bin/bash
# Tries each ADDRESS:PORT of $targets. Reports what it answers, and the address from which this host calls it.
# shellcheck disable=SC2154
PATH=$PATH:/usr/sbin:/sbin
echo
for target in $targets; do
    {
        said=$(timeout 8 bash -c "head -c 64 </dev/tcp/${target/://}" 2>/dev/null | tr -cd '[:alnum:]')
        echo "@gcluster $target=$said $(ip -o route get "${target%:*}" 2>/dev/null | sed -nE 's/.* src ([0-9.]+).*/\1/p')"
    } &
done
wait
