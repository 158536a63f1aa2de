apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
# It holds nothing that Postgres does not, so it has no volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7.4.11-bookworm
          args: [
            redis-server, /etc/secrets/password.conf, --port, "0", --tls-port, "6379",
            --tls-cert-file, /etc/secrets/tls.pem, --tls-key-file, /etc/secrets/tls.key,
            --tls-auth-clients, "no", --save, "",
            --maxmemory, 512mb, --maxmemory-policy, allkeys-lru,
          ]
          ports: [{containerPort: 6379}]
          readinessProbe: {tcpSocket: {port: 6379}}
          livenessProbe: {tcpSocket: {port: 6379}}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          volumeMounts: [{name: secrets, mountPath: /etc/secrets, readOnly: true}]
      volumes: [{name: secrets, secret: {secretName: redis, defaultMode: 0440}}]
