# These hold only where the cluster's network plugin enforces NetworkPolicy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: playground-tenants
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-the-gateway
  namespace: playground-tenants
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: playground
          podSelector:
            matchLabels:
              app.kubernetes.io/name: playground-gateway
      ports:
        - port: 8378
---
# For the egress proxy of a tenant whose policy allows some host. The proxy chooses among these.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-public-hosts
  namespace: playground-tenants
spec:
  podSelector:
    matchLabels:
      playground/egress: "true"
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
          podSelector:
            matchLabels:
              k8s-app: kube-dns
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
---
# The metrics are for those whom you add here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-the-gateway
  namespace: playground
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8377
