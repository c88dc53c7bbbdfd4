#!/bin/bash
# Undoes what the Deep Learning images' login profiles set that breaks the libraries which pip's PyTorch brings.
set -euo pipefail
# shellcheck source=src/node/scripts/lib.sh
source "${0%/*}/lib.sh"

# Google's settings are for an RDMA network, which gcluster does not attach. NCCL cannot start without it.
# shellcheck disable=SC2016 # expanded in that shell
nccl=$(env -i bash -c 'source /etc/profile.d/nccl_env.sh &>/dev/null; echo "${!NCCL_*}"')
gcluster_write /etc/profile.d/zz-gcluster-libraries.sh <<END
${nccl:+unset $nccl}
LD_LIBRARY_PATH=\$(printf '%s\n' "\${LD_LIBRARY_PATH-}" | tr : '\n' |
    grep -vxE '|/usr/local/(cuda|gib).*|(/usr|/usr/local)?/lib(64|/[^/]*-linux-gnu)?/?' | paste -sd:) || true
[ -n "\$LD_LIBRARY_PATH" ] || unset LD_LIBRARY_PATH
END

# Programs built with the image's toolkit still find it here, where it comes after a wheel's own libraries.
if [[ -d /usr/local/cuda && ! -e /etc/ld.so.conf.d/zz-gcluster-cuda.conf ]]; then
    printf '%s\n' /usr/local/cuda/{lib64,lib,extras/CUPTI/lib64} | gcluster_write /etc/ld.so.conf.d/zz-gcluster-cuda.conf
    ldconfig
fi
