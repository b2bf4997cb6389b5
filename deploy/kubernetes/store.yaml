apiVersion: apps/v1
kind: Deployment
metadata:
  name: noeta-store
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: noeta-store}
  template:
    metadata:
      labels: {app: noeta-store, sidecar.istio.io/inject: "true"}
      annotations:
        # The sidecar must start before this container, and outlast its drain.
        proxy.istio.io/config: |
          holdApplicationUntilProxyStarts: true
          terminationDrainDuration: 30s
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: store
          image: noeta
          args: ["store", "--listen=0.0.0.0:7470", "--http=0.0.0.0:7471", "--mesh", "--a2a-grpc=noeta-store:7470"]
          env:
            - name: NOETA_DB
              valueFrom:
                secretKeyRef: {name: noeta, key: database-url}
            - name: NOETA_TOKEN
              valueFrom:
                secretKeyRef: {name: noeta, key: token}
            # Without this, each pod makes a key of its own, which is lost with the pod.
            - name: NOETA_SECRETS_KEY
              valueFrom:
                secretKeyRef: {name: noeta, key: secrets-key, optional: true}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: http, containerPort: 7471}
          startupProbe:
            grpc: {port: 7470, service: liveness}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 7470}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: {port: 7470, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the mesh to stop sending calls here.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/noeta}
            - {name: workspace, mountPath: /workspace}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: workspace, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: noeta-store
spec:
  selector: {app: noeta-store}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc, appProtocol: grpc}
---
apiVersion: v1
kind: Service
metadata:
  name: noeta-web
spec:
  selector: {app: noeta-store}
  ports:
    - {name: http, port: 7471, targetPort: http, appProtocol: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: noeta-store
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: noeta-store}
