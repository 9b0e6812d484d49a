#!/usr/bin/env bash
# Installs the chart on a real API server: chart_test.sh PROGRAM. No pod runs, since there is no node.
# Other projects' CRDs get empty schemas, unless EPIPOLE_CRDS names a directory with the real ones.
# shellcheck source=tests/deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
program=$1
export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/cache HELM_CACHE_HOME=$work/cache

openssl genrsa -out "$work/accounts.key" 2048
token=$(openssl rand -hex 16)
echo "$token,tester,1,system:masters" >"$work/tokens.csv"
etcd --data-dir "$work/etcd" --listen-peer-urls "http://$host:12380" \
  --listen-client-urls "http://$host:12379" --advertise-client-urls "http://$host:12379" \
  &>"$work/etcd.log" &
kube-apiserver --etcd-servers "http://$host:12379" --bind-address "$host" --secure-port 16443 \
  --advertise-address "$host" --endpoint-reconciler-type none --cert-dir "$work/certs" \
  --token-auth-file "$work/tokens.csv" --authorization-mode RBAC --service-account-issuer tester \
  --service-account-key-file "$work/accounts.key" --service-cluster-ip-range fd00:10::/112,10.0.0.0/24 \
  --service-account-signing-key-file "$work/accounts.key" &>"$work/apiserver.log" &
cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{ name: test, cluster: { server: "https://$host:16443", insecure-skip-tls-verify: true } }]
users: [{ name: test, user: { token: "$token" } }]
contexts: [{ name: test, context: { cluster: test, user: test, namespace: default } }]
END
wait_until kubectl get --raw /readyz
wait_until kubectl label namespace default pod-security.kubernetes.io/warn=restricted

print_empty_crd() {
  cat <<END
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: $4.$1, annotations: { api-approved.kubernetes.io: unapproved } }
spec:
  group: $1
  scope: Namespaced
  names: { kind: $3, plural: $4 }
  versions:
    - name: $2
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
END
}
{
  print_empty_crd gateway.networking.k8s.io v1 GRPCRoute grpcroutes
  print_empty_crd gateway.networking.k8s.io v1 BackendTLSPolicy backendtlspolicies
  print_empty_crd monitoring.coreos.com v1 ServiceMonitor servicemonitors
  print_empty_crd monitoring.coreos.com v1 PrometheusRule prometheusrules
  print_empty_crd keda.sh v1alpha1 ScaledObject scaledobjects
} >"$work/crds.yaml"
kubectl create --filename "${EPIPOLE_CRDS:-$work/crds.yaml}"
wait_until kubectl wait --for condition=established crd --all

# expect_accepted RELEASE VALUES
expect_accepted() {
  helm lint --strict --quiet deploy/helm --set "$2"
  helm template "$1" deploy/helm --set "$2" |
    kubectl apply --dry-run=server --validate=strict --warnings-as-errors --filename -
  helm upgrade --install "$1" deploy/helm --set "$2" >/dev/null
}
# expect_rejected MESSAGE VALUES
expect_rejected() {
  helm template x deploy/helm --set "$2" &>"$work/helm.log" && fail "the chart accepts $2"
  grep --quiet "$1" "$work/helm.log" || fail "no '$1' for $2"
}
get_field() { kubectl get "$1" --output "jsonpath=$2"; }

secure=tls.secretName=tls,tenants.secretName=tenants
all=$secure,gpu.enabled=true,valkey.enabled=true,autoscaling.kind=keda,monitoring.enabled=true
all+=,monitoring.dashboard=true,route.enabled=true,route.gateway.name=public
all+=,route.gateway.namespace=edge,route.backendHostname=epipole.internal,route.backendCaConfigMap=ca
expect_accepted all "$all"
expect_accepted mutual tls.secretName=tls,tls.requireClientCertificates=true,store.secretName=store,autoscaling.kind=hpa
expect_accepted plain 'insecure=true,settings.max-sessions=7,settings.model={sam2-fine,sam2}'
expect_rejected 'set tls.secretName' replicas=1
expect_rejected 'set tls.secretName' tls.secretName=tls
expect_rejected requireClientCertificate "$secure,tls.requireClientCertificate=true"
expect_rejected 'autoscaling/kind' "$secure,autoscaling.kind=kedo"

[[ $(get_field deployment/all-epipole '{..limits.nvidia\.com/gpu} {..image}') == "1 "*-cuda ]] ||
  fail "the deployment requests no GPU"
[[ $(get_field deployment/all-epipole '{..env[?(@.name=="NVIDIA_DRIVER_CAPABILITIES")].value}') == *video* ]] ||
  fail "the deployment does not request the driver's video capability"
[[ $(get_field scaledobject/all-epipole '{.spec.minReplicaCount}') == 2 ]] || fail "minReplicaCount is not 2"
password=$(get_field secret/all-epipole-valkey '{.data.password}')
helm upgrade all deploy/helm --set "$all" >/dev/null
[[ $(get_field secret/all-epipole-valkey '{.data.password}') == "$password" ]] ||
  fail "an upgrade changes Valkey's password"

[[ $(get_field service/all-epipole '{.spec.ipFamilies}') == '["IPv6","IPv4"]' ]] ||
  fail "the service is not dual-stack"

# The pod's Valkey must listen on both families, and never evict a session.
get_field deployment/all-epipole-valkey '{..command[2]}' |
  sed "s|valkey-server -|& --port 0 --unixsocket $work/valkey.sock|" >"$work/valkey.sh"
VALKEY_PASSWORD=secret sh "$work/valkey.sh" &>"$work/valkey.log" &
get_valkey_setting() {
  REDISCLI_AUTH=secret valkey-cli -e -s "$work/valkey.sock" config get "$1" | tail -n 1
}
wait_until get_valkey_setting bind
[[ $(get_valkey_setting bind) == '* -::*' ]] || fail "Valkey does not bind both IP families"
[[ $(get_valkey_setting maxmemory-policy) == noeviction ]] || fail "Valkey may evict sessions"

# The program must accept the pod's environment variables.
mapfile -t variables < <(get_field deployment/plain-epipole '{range ..env[*]}{.name}={.value}{"\n"}{end}')
[[ ${variables[*]} == *'_ADMIN=[::]:9090'*'_LISTEN=[::]:50051'* ]] || fail "the pod listens on one IP family"
env "${variables[@]}" "$program" serve --listen "$host:15051" --admin "$host:19090" \
  2>"$work/epipole.log" &
get_metrics() { kubectl --kubeconfig /dev/null --server "http://$host:19090" get --raw /metrics; }
wait_until get_metrics
[[ $(get_metrics) == *$'\nepipole_max_sessions 7\n'* ]] || fail "settings.max-sessions did not reach the server"

docker-compose --file deploy/compose/compose.yaml config --quiet
