# Every tenant's pod starts as a copy of this. The gateway adds the command, the volumes, and the
# limits on memory and CPU from the tenant's policy. A change counts from each pod's next start.
apiVersion: v1
kind: PodTemplate
metadata:
  name: playground-tenant
  namespace: playground-tenants
  # annotations:
  #   playground/storage-class: fast      # else the cluster's default class
template:
  metadata:
    labels:
      app.kubernetes.io/name: playground-tenant
  spec:
    # With Kata or gVisor, remove hostUsers and procMount. Read docs/kubernetes.md first.
    # runtimeClassName: kata
    hostUsers: false
    automountServiceAccountToken: false
    enableServiceLinks: false
    # The pause process then reaps what a crashed provider leaves.
    shareProcessNamespace: true
    terminationGracePeriodSeconds: 10
    securityContext:
      fsGroup: 10001
      # Or each start would open every file of the tenant to the group.
      fsGroupChangePolicy: OnRootMismatch
    containers:
      - name: provider
        image: playground
        resources:
          # What a mostly idle tenant is scheduled by. Raise these to overcommit less.
          requests: {cpu: 50m, memory: 128Mi}
          limits: {ephemeral-storage: 256Mi}
        securityContext:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
          # A session is built with unshare, mount and pivot_root, and mounts a /proc of its own,
          # all of which the runtime's defaults forbid. The provider and the sessions then put
          # stricter seccomp filters on themselves.
          procMount: Unmasked
          seccompProfile: {type: Unconfined}
          # On Ubuntu 24.04 nodes: {type: Localhost, localhostProfile: playground}
          appArmorProfile: {type: Unconfined}
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
    volumes:
      - name: tmp
        emptyDir: {}
