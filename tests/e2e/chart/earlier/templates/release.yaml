{{- $selector := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name }}
{{- $selector = merge $selector (dict "app.kubernetes.io/component" "daemonset" "kubernetes.io/os" "linux") }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-config}
data: {lifeboat.toml: {{ toToml .Values.config | quote }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {{ toJson $selector }}}
  template:
    metadata: {labels: {{ toJson $selector }}}
    spec:
      nodeSelector: {{ toJson .Values.nodeSelector }}
      volumes: [{name: config, configMap: {name: {{ .Release.Name }}-config}}]
      containers:
        - name: lifeboat
          image: {{ .Values.image.repository }}:v0.0.1
          volumeMounts: [{name: config, mountPath: /etc/lifeboat/config}]
          env:
            - {name: DELETE_LOCAL_DATA, value: {{ quote .Values.deleteLocalData }}}
            - {name: WEBHOOK_URL, value: {{ quote .Values.webhookURL }}}
