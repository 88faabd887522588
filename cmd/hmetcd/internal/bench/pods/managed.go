package pods

import (
	"fmt"
	"strings"
)

// manager encodes an entry of managedFields. These entries list, as JSON, each field that a
// controller has set, and make up about half of a real pod.
func (a *application) manager(name, subresource string, fields fragment) fragment {
	return field(17, field(1, name), field(2, "Update"), field(3, "v1"), timestamp(4, a.created, versionDigits.part(15, 1)),
		field(6, "FieldsV1"), field(7, field(1, fields)), field(8, subresource))
}

// leaves lists fields that have no fields of their own.
func leaves(names ...string) string { return `"f:` + strings.Join(names, `":{},"f:`) + `":{}` }

// object lists a field and its members.
func object(name string, members ...string) string {
	return `"f:` + name + `":{".":{},` + strings.Join(members, ",") + "}"
}

// item lists an element of a list by its key, and its members.
func item(key, value string, members ...string) string {
	return fmt.Sprintf(`"k:{\"%s\":\"%s\"}":{".":{},%s}`, key, value, strings.Join(members, ","))
}

func (a *application) managedSpec(annotations []string, owner fragment) fragment {
	var labels, mounts, volumes, containers []string
	for _, label := range a.labels {
		labels = append(labels, label[0])
	}
	for _, name := range a.volumes {
		mounts = append(mounts, item("mountPath", mountPath(name), leaves("mountPath", "name", "readOnly")))
		volumes = append(volumes, item("name", name, object("configMap", leaves("defaultMode", "name")), leaves("name")))
	}
	probe := leaves("failureThreshold", "initialDelaySeconds", "periodSeconds", "successThreshold", "timeoutSeconds") + "," +
		object("httpGet", leaves("path", "port", "scheme"))
	amounts := leaves("cpu", "memory")
	for _, c := range a.containers {
		var variables []string
		for _, name := range c.variables {
			variables = append(variables, item("name", name, leaves("name", "value")))
		}
		containers = append(containers, item("name", c.name, leaves("args"), object("env", variables...), leaves("image", "imagePullPolicy", "name"),
			object("livenessProbe", probe), object("readinessProbe", probe), object("resources", object("limits", amounts), object("requests", amounts)),
			leaves("terminationMessagePath", "terminationMessagePolicy"), object("volumeMounts", mounts...)))
	}
	return join(`{"f:metadata":{`, object("annotations", leaves(annotations...)), ",", leaves("generateName"), ",", object("labels", leaves(labels...)),
		`,"f:ownerReferences":{".":{},"k:{\"uid\":\"`, owner, `\"}":{}}},`,
		object("spec", object("containers", containers...), leaves("dnsPolicy", "enableServiceLinks", "restartPolicy", "schedulerName",
			"serviceAccount", "serviceAccountName", "terminationGracePeriodSeconds"), object("volumes", volumes...)), "}")
}

func managedStatus() fragment {
	var items []string
	for _, name := range conditions {
		items = append(items, item("type", name, leaves("lastProbeTime", "lastTransitionTime", "status", "type")))
	}
	return join("{", object("status", object("conditions", items...), leaves("containerStatuses", "hostIP", "hostIPs", "phase", "podIP", "podIPs", "startTime")), "}")
}
