# Let a rollout go on only if an rl-gate server says that its checkpoint may be promoted.
# The server decides the policy: start it with `rl-gate serve --profile release`.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: rl-gate
spec:
  args:
    # Name the service itself. Argo counts any 200 that is not JSON, such as a proxy's login page, as a success.
    - name: server
      value: http://rl-gate:8750
    - name: run
    - name: checkpoint # Its digest, sha256:...
    - name: token
      valueFrom:
        secretKeyRef:
          name: rl-gate
          key: token
  metrics:
    - name: promotable
      successCondition: result == true
      provider:
        web:
          url: "{{args.server}}/v1/runs/{{args.run}}/verdict?checkpoint={{args.checkpoint}}"
          headers:
            - key: Authorization
              value: "Bearer {{args.token}}"
          jsonPath: "{$.promotable}"
