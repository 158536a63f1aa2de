apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      securityContext:
        {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: postgres
          image: postgres:17.11-bookworm
          args:
            - --ssl=on
            - --ssl-cert-file=/etc/secrets/tls.pem
            - --ssl-key-file=/etc/secrets/tls.key
            - --max-connections=200  # each cloud replica may hold 40
          env:
            - {name: POSTGRES_USER, value: spanwise}
            - {name: POSTGRES_DB, value: spanwise}
            - {name: POSTGRES_PASSWORD_FILE, value: /etc/secrets/password}
            - {name: PGDATA, value: /var/lib/postgresql/data/cluster}
          ports: [{containerPort: 5432}]
          readinessProbe:
            exec: {command: [pg_isready, -h, 127.0.0.1, -U, spanwise]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: secrets, mountPath: /etc/secrets, readOnly: true}
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: secrets, secret: {secretName: postgres, defaultMode: 0440}}
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 50Gi}}
