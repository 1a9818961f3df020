deleteLocalData: true
admissionPolicy: {create: false}
rbac: {create: true}
defaultResources: {node: {requests: {cpu: 5m}}}
