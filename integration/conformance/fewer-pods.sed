# This makes Kubernetes' store_benchmarks.go divide the pods of each namespace by HMETCD_POD_DIVISOR.
/^import ($/a\
	"os"
/^func PrepareBenchmarkData(/a\
	if divisor, err := strconv.Atoi(os.Getenv("HMETCD_POD_DIVISOR")); err == nil {\
		podPerNamespaceCount = max(podPerNamespaceCount/divisor, 1)\
	}
