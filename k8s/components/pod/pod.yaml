apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Their NODETIDE_* variables would be taken for settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 64430
        runAsGroup: 64430
        fsGroup: 64430
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nodetide
          image: nodetide
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/nodetide, readOnly: true}
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
          env:
            - {name: NODETIDE_CONFIG, value: /etc/nodetide/nodetide.toml}
      volumes:
        - name: settings
          configMap: {name: nodetide-settings}
