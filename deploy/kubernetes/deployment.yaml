apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkrein
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: checkrein
  template:
    metadata:
      labels:
        app.kubernetes.io/name: checkrein
    spec:
      automountServiceAccountToken: false
      # They would be named CHECKREIN_*, as the settings are.
      enableServiceLinks: false
      # The pause below, and twice `handover_timeout`.
      terminationGracePeriodSeconds: 55
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: checkrein
      containers:
        - name: checkrein
          image: checkrein
          ports:
            - name: http
              containerPort: 3100
          env:
            # By name, so that a pod without them does not start as a server of its own.
            - name: CHECKREIN_POSTGRES_URL
              valueFrom:
                secretKeyRef:
                  name: checkrein
                  key: CHECKREIN_POSTGRES_URL
            - name: CHECKREIN_ADMIN_KEY
              valueFrom:
                secretKeyRef:
                  name: checkrein
                  key: CHECKREIN_ADMIN_KEY
          envFrom:
            - secretRef:
                name: checkrein
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
            limits:
              memory: 2Gi
          # A new node may first have much to read from PostgreSQL.
          startupProbe:
            tcpSocket:
              port: http
            periodSeconds: 2
            failureThreshold: 900
          # It takes longer to fail than a failover lasts.
          readinessProbe:
            httpGet:
              path: /v0/ready
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 4
          livenessProbe:
            httpGet:
              path: /health
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # So that the Service has stopped sending requests before the port closes.
            preStop:
              sleep:
                seconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /data
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
