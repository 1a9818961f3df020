# A binding whose policy has been renamed enforces nothing. Older versions of kustomize, such as
# the one in kubectl 1.30, do not know that the two belong together.
nameReference:
  - group: admissionregistration.k8s.io
    kind: ValidatingAdmissionPolicy
    fieldSpecs:
      - group: admissionregistration.k8s.io
        kind: ValidatingAdmissionPolicyBinding
        path: spec/policyName
