{{/* Whoever may list pods can read a pod's spec, and in node mode that is every node. */}}

{{- define "lifeboat.secretName" -}}
{{ include "lifeboat.fullname" . }}-values
{{- end }}

{{/* As JSON: `env`, the container's variables, and `hidden`, the text that they take from the Secret. */}}
{{- define "lifeboat.splitEnv" -}}
{{- $secret := include "lifeboat.secretName" . -}}
{{- $names := (.Files.Get "variables.yaml" | fromYaml).secret -}}
{{- range (.Values.config).notify }}{{ $names = append $names .url_env }}{{ end -}}
{{- $reference := `\$\$|\$\([\w.-]+\)` -}}
{{- $env := list -}}
{{- $hidden := dict -}}
{{- range $variable := include "lifeboat.env" . | fromYamlArray -}}
  {{- if not (and .value (has .name $names)) -}}
    {{- $env = append $env . -}}
  {{- else -}}
    {{- /* The kubelet expands $(NAME) only in the spec, so references stay there, between the hidden parts. */ -}}
    {{- $references := regexFindAll $reference .value -1 -}}
    {{- $joined := "" -}}
    {{- range $index, $part := regexSplit $reference .value -1 -}}
      {{- if $part -}}
        {{- $key := empty $references | ternary $variable.name (printf "%s_PART_%d" $variable.name $index) -}}
        {{- $_ := set $hidden $key $part -}}
        {{- $env = append $env (dict "name" $key "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" $key))) -}}
        {{- $joined = printf "%s$(%s)" $joined $key -}}
      {{- end -}}
      {{- if lt $index (len $references) }}{{ $joined = print $joined (index $references $index) }}{{ end -}}
    {{- end -}}
    {{- if $references }}{{ $env = append $env (dict "name" .name "value" $joined) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- dict "env" $env "hidden" $hidden | toJson -}}
{{- end }}

{{/* The Secret's data, as JSON. It has all of `config`, so that no key of it can be overlooked. */}}
{{- define "lifeboat.secretData" -}}
{{- $data := (include "lifeboat.splitEnv" . | fromJson).hidden -}}
{{- if .Values.config }}{{ $_ := set $data "lifeboat.toml" (print (include "lifeboat.config" . | trim) "\n") }}{{ end -}}
{{- range $key, $text := $data }}{{ $_ := set $data $key (b64enc $text) }}{{ end -}}
{{- toJson $data -}}
{{- end }}
