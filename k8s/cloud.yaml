apiVersion: v1
kind: Service
metadata:
  name: cloud
spec:
  selector: {app: cloud}
  ports: [{port: 8000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cloud
spec:
  replicas: 3
  selector:
    matchLabels: {app: cloud}
  template:
    metadata:
      labels: {app: cloud}
    spec:
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: cloud}
      containers:
        - name: cloud
          image: spanwise-cloud
          ports: [{containerPort: 8000}]
          startupProbe:
            httpGet: {path: /healthz, port: 8000, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: 8000, scheme: HTTPS}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: 8000, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/spanwise, readOnly: true}
            - {name: data, mountPath: /var/lib/spanwise}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, secret: {secretName: cloud, defaultMode: 0440}}
        - {name: data, emptyDir: {}}  # monthly reports are written here, and then sent
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cloud
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: cloud}
