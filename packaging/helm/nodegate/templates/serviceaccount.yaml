{{- if and .Values.serviceAccount.create (eq .Values.identity "serviceAccount") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nodegate.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodegate.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
