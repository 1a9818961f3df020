{{- with include "lifeboat.secretData" . | fromJson -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "lifeboat.metadata" (dict "root" $ "suffix" "-values") | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
