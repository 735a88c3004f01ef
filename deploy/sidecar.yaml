# weir beside an app in each pod. The Service sends to weir, and weir to the app over loopback.
# Put in your two images and your ingress controller's network, and `kubectl apply -f` it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-weir
data:
  weir.toml: |
    trusted_proxies = ["10.0.0.0/8"]

    [gateway]
    listen = "0.0.0.0:8080"
    admin = "0.0.0.0:9901"    # for the kubelet and Prometheus; the Service does not expose it
    drain_delay = "5s"        # a pod gets requests for some seconds after its SIGTERM
    threads = 2

    [[rate_limit]]
    name = "per-address"
    rate = "100/s"
    key = "client-ip"

    [[concurrency]]
    name = "in-flight"
    max = 256
    key = "client-ip"

    [[load_shed]]
    name = "app"

    [[route]]
    name = "app"
    upstream = "http://127.0.0.1:3000"
    buffer_body = "1MiB"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: app
          image: registry.example.com/shop:1
          readinessProbe:
            tcpSocket:
              port: 3000
          lifecycle:
            # The app must outlast weir's `drain_delay` and `drain_timeout`. Kubernetes 1.30 or later.
            preStop:
              sleep:
                seconds: 25
        - name: weir
          image: registry.example.com/weir:0.1.0
          ports:
            - name: http
              containerPort: 8080
            - name: admin
              containerPort: 9901
          readinessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 2
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
          volumeMounts:
            # The whole folder: Kubernetes does not update a `subPath` mount.
            - name: policy
              mountPath: /etc/weir
              readOnly: true
      volumes:
        - name: policy
          configMap:
            name: shop-weir
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector:
    app: shop
  ports:
    - port: 80
      targetPort: http
