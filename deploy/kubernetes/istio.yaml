# `--mesh` is a promise that something else encrypts the traffic. This keeps it.
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata:
  name: noeta
spec:
  mtls: {mode: STRICT}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: noeta-store
spec:
  host: noeta-store
  trafficPolicy:
    # Open streams would skew a count of requests, and any store serves any call.
    loadBalancer: {simple: ROUND_ROBIN}
    tls: {mode: ISTIO_MUTUAL}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: noeta-store
spec:
  hosts: [noeta-store]
  http:
    # No timeout, since a watch lasts as long as its task.
    - route:
        - destination: {host: noeta-store}
      # Only calls that no store saw. A write with no dedupe key must not be sent twice.
      retries: {attempts: 2, retryOn: "connect-failure,refused-stream"}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: noeta-web
spec:
  hosts: [noeta-web]
  http:
    - route:
        - destination: {host: noeta-web}
      # Istio's default may also resend after a 503, when the store may already have made the write.
      retries: {attempts: 2, retryOn: "connect-failure,refused-stream"}
