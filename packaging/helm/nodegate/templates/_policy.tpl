{{/* CEL: whether the request is from one of this release's agents. */}}
{{- define "nodegate.isAgent" -}}
{{- if eq .Values.identity "certificate" -}}
{{ toJson .Values.certificateGroup }} in request.userInfo.groups
{{- else -}}
request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "nodegate.serviceAccount" . }}"
{{- end }}
{{- end }}

{{/* CEL: the node that the agent's credentials are for, or "". */}}
{{- define "nodegate.ownNode" -}}
{{- if eq .Values.identity "certificate" -}}
request.userInfo.username.startsWith("nodegate:") ? request.userInfo.username.substring(9) : ""
{{- else -}}
request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
{{- end }}
{{- end }}

{{/* CEL: a list of names as a map, in which looking one up costs the same however many there are. */}}
{{- define "nodegate.set" -}}
{{- $set := dict }}
{{- range . }}{{ $_ := set $set . true }}{{ end }}
{{- toJson $set }}
{{- end }}

{{/* CEL: whether the variable `name` is allowed by a prefix or by the set in the given variable. */}}
{{- define "nodegate.isAllowed" -}}
(name.startsWith("nodegate/") || name.startsWith("readiness.k8s.io/") || name in variables.{{ . }})
{{- end }}

{{/*
CEL: the names that a Node's state annotation owns, beyond those allowed. Takes the Node, the annotation's key, the
list in `owns`, and the variable of what is allowed.
CEL can't parse JSON. It needn't: the same reading both limits what may be written and grants the rights.
*/}}
{{- define "nodegate.claims" -}}
{{ index . 0 }}.metadata.?annotations[?{{ index . 1 | toJson }}].orValue("")
  .find('"owns":[{][^}]*').find('"{{ index . 2 }}":[[][^]]*').findAll('[^",[]+').filter(word, word != ":" && word != "{{ index . 2 }}")
  .map(word, word.split(":")[0]).filter(name, !{{ include "nodegate.isAllowed" (index . 3) }})
{{- end }}

{{- define "nodegate.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ last . | quote }}
  labels:
    {{- include "nodegate.labels" (first .) | nindent 4 }}
spec:
  policyName: {{ last . | quote }}
  validationActions: [Deny]
{{- end }}
