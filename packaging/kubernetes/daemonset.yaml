# iowatch on every Linux node. The project's tests do not run this on a cluster.
# Build packaging/Dockerfile, push it to your registry, and put its name in `image`.
# The namespace must allow the host's PID and network namespaces (Pod Security level "privileged").
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: iowatch
  labels:
    app.kubernetes.io/name: iowatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: iowatch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: iowatch
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9477"
    spec:
      # For the node's process ids, and for the kernel's notices of devices that come and go.
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: iowatch
          image: iowatch
          imagePullPolicy: IfNotPresent
          env:
            - name: IOWATCH_QUIET
              value: "true"
            - name: IOWATCH_LISTEN
              value: "0.0.0.0:9477"
            # kubectl exec POD -- /iowatch history
            - name: IOWATCH_HISTORY
              value: /var/lib/iowatch
          ports:
            - name: metrics
              containerPort: 9477
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 30
          # No CPU limit: a throttled collector loses events just when the node is busiest.
          # The memory limit holds the rings, 48 MiB at most, and some 30,000 busy threads.
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              memory: 512Mi
          volumeMounts:
            - name: history
              mountPath: /var/lib/iowatch
            # The settings of other pods' limits, which a remedy names.
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            # The names of the links here are those of the pods. The logs themselves are in
            # /var/log/pods, which is not mounted.
            - name: container-names
              mountPath: /var/log/containers
              readOnly: true
          securityContext:
            # Container runtimes give added capabilities to user 0 only.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN where the runtime's seccomp profile forbids bpf(2) without it.
              add: [BPF, PERFMON]
            seccompProfile:
              type: RuntimeDefault
      volumes:
        - name: history
          hostPath:
            path: /var/lib/iowatch
            type: DirectoryOrCreate
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        - name: container-names
          hostPath:
            path: /var/log/containers
            type: DirectoryOrCreate
