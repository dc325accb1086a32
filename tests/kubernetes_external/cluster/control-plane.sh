#!/bin/sh
# Runs etcd, kube-apiserver and the controllers on loopback until stdin ends, which it does however
# the tests end. Then removes the current folder, which holds sa.key, sa.pub and tokens.csv.
set -eu
client=http://127.0.0.1:$1 peer=http://127.0.0.1:$2 port=$3 rate=$4
folder=$PWD

etcd --data-dir etcd --unsafe-no-fsync --quota-backend-bytes $((8 << 30)) \
    --listen-client-urls "$client" --advertise-client-urls "$client" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
    --initial-cluster "default=$peer" >etcd.log 2>&1 &
started=$!
trap 'kill -KILL $started; wait; chmod -R u+rwX "$folder"; rm -rf "$folder"' EXIT
trap exit INT TERM HUP

kube-apiserver --etcd-servers "$client" --cert-dir . --secure-port "$port" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --service-cluster-ip-range 10.96.0.0/24 --token-auth-file tokens.csv \
    --authorization-mode RBAC --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --service-account-issuer https://cluster.test --service-account-key-file sa.pub \
    --service-account-signing-key-file sa.key >apiserver.log 2>&1 &
started="$started $!"

# The first line says that the server answers.
read -r _
controllers=job,ttl-after-finished,garbagecollector,pvc-protection,serviceaccount,resourcequota
kube-controller-manager --kubeconfig admin.json --controllers "$controllers,statefulset" \
    --secure-port 0 --leader-elect=false --kube-api-qps "$rate" \
    >controllers.log 2>&1 &
started="$started $!"
read -r _
