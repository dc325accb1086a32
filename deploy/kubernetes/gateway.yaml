# One replica: the tenant store is SQLite on this volume. Tenants' pods go on while it restarts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: playground-gateway
  namespace: playground
spec:
  replicas: 1
  serviceName: playground-gateway
  selector:
    matchLabels:
      app.kubernetes.io/name: playground-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: playground-gateway
    spec:
      serviceAccountName: playground-gateway
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: gateway
          image: playground
          command: [playground, mcp-http]
          args:
            - --bind=0.0.0.0:8377
            - --metrics-bind=0.0.0.0:9377
            - --policy=/etc/playground/policy.toml
            # Where your Ingress or load balancer serves this, with TLS.
            - --public-url=https://playground.example
          env:
            - {name: PLAYGROUND_STATE, value: /var/lib/playground/state}
            - {name: PLAYGROUND_KUBE_NAMESPACE, value: playground-tenants}
          ports:
            - {name: mcp, containerPort: 8377}
            - {name: metrics, containerPort: 9377}
          readinessProbe:
            httpGet: {path: /healthz, port: mcp}
          livenessProbe:
            httpGet: {path: /healthz, port: mcp}
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 4Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/lib/playground}
            - {name: policy, mountPath: /etc/playground, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: playground-policy}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: playground-gateway
  namespace: playground
spec:
  selector:
    app.kubernetes.io/name: playground-gateway
  ports:
    - {name: mcp, port: 8377, targetPort: mcp}
