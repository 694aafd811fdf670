# Two replicas on your PostgreSQL. Build the image, push it to your registry, and name it below. Then:
#
#   kubectl create secret generic calibrant \
#     --from-literal CALIBRANT_DATABASE_URL=postgresql://calibrant@HOST/calibrant \
#     --from-literal PGPASSWORD=... --from-literal CALIBRANT_ADMIN_KEYS=...
#   kubectl apply -f examples/kubernetes.yml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: calibrant
spec:
  replicas: 2
  selector:
    matchLabels: {app: calibrant}
  template:
    metadata:
      labels: {app: calibrant}
    spec:
      # A service named calibrant would otherwise set CALIBRANT_PORT and its like.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 960  # a fit in flight may run for 15 minutes
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: calibrant
          image: calibrant:0.4.0
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - secretRef: {name: calibrant}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 6Gi}  # for the largest request: see docs/reference/limits.md
          startupProbe:  # a migration runs before the first answer
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:  # it stays ready without its database, and serves from memory
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:  # until the service has stopped sending calls here
              exec: {command: [sleep, "5"]}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: calibrant
spec:
  selector: {app: calibrant}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: calibrant
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: calibrant}
