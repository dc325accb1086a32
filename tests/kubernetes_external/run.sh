#!/usr/bin/env bash
# Installs a control plane into target/tools, unless one is on PATH, and runs this suite against it.
# Arguments go to the test binary. PROFILE=release is for measuring.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools=$PWD/target/tools/kubernetes
PATH=$PATH:$tools/bin
if ! hash etcd kube-apiserver kube-controller-manager kubectl 2>/dev/null; then
    micromamba create -q -y -p "$tools" -c conda-forge \
        etcd kubernetes-server=1.34 kubernetes-client=1.34
fi

# The tests mostly wait for the cluster, so more of them run at once than there are cores.
exec cargo test --locked --profile "${PROFILE:-test}" --features kubernetes --test kubernetes_external \
    -- --test-threads 8 "$@"
