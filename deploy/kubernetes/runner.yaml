apiVersion: apps/v1
kind: Deployment
metadata:
  name: noeta-runner
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: noeta-runner}
  template:
    metadata:
      labels: {app: noeta-runner, sidecar.istio.io/inject: "true"}
      annotations:
        # The sidecar must start before this container, and outlast its drain.
        proxy.istio.io/config: |
          holdApplicationUntilProxyStarts: true
          terminationDrainDuration: 300s
    spec:
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: runner
          image: noeta
          args: ["runner", "/app/app.py", "--listen=0.0.0.0:7472", "--mesh"]
          env:
            - name: NOETA_STORE
              value: noeta-store:7470
            - name: NOETA_TOKEN
              valueFrom:
                secretKeyRef: {name: noeta, key: token}
          ports:
            - {name: grpc, containerPort: 7472}
          startupProbe:
            grpc: {port: 7472, service: liveness}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 7472}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: {port: 7472, service: liveness}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 512Mi}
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
