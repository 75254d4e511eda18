package status

import (
	"cmp"
	"fmt"
)

const (
	editService = "correct the Service; `spanlb plan --live -f FILE` checks the edit first"
	leaveOut    = "change the Service, or leave the region out with spanlb.dev/exclude-regions"
	wait        = "wait; `spanlb status --watch` follows it"
)

// steps maps a reason to the user's next step. The problem's message has the details, and
// the step says where to act.
var steps = map[string]string{
	"QuotaExceeded": "ask the provider for a higher limit, or free a balancer; " +
		"`spanlb gc` lists those that no Service has",
	"TooManyBalancers": "raise the cap, or choose fewer regions with spanlb.dev/regions; " +
		"`spanlb gc` lists balancers that no Service has",
	"AddressUnavailable":     "free the address or list another one in the Service; spanlb tries again by itself",
	"AddressClaimed":         "take the address off the Service that has it, or list another one",
	"AddressNotFound":        "reserve the address in the cloud, or correct the Service",
	"InvalidAnnotation":      editService,
	"UnknownAnnotation":      "correct the key, or remove it from the Service",
	"ConflictingAnnotations": editService,
	"OtherCloudAnnotation":   editService,
	"PortLeftOut":            "nothing, if clients can do without the port in this region",
	"UnknownRegion":          editService,
	"SettingsKept":           editService,
	"CreateOnlySetting":      editService,
	"UnsupportedProtocol":    leaveOut,
	"UnsupportedSetting":     leaveOut,
	"PortTaken":              "choose a free port or group; if the holder is gone, delete its RegionalBalancers",
	"SharedSetting":          "set the same value on every Service of the group, or give this one another group",
	"GroupFull":              "undo the edit, or move the Service to another group with spanlb.dev/share",
	"NotShared":              "nothing, if a balancer of its own will do in this region",
	"OverBudget": "`spanlb plan` shows what the namespace pays for, and what sharing would save; " +
		"or ask whoever runs the cluster for a larger budget",
	"InvalidPolicy": "ask whoever runs the cluster to correct the BalancerPolicy; `spanlb doctor` checks them all",
	"NoNodePort": "remove allocateLoadBalancerNodePorts: false from the Service, " +
		"or give each port a nodePort",
	"NodeSkipped": "correct the node, as with `kubectl label node NAME KEY=VALUE`; " +
		"`spanlb doctor` checks all nodes",
	"NoEligibleNodes": "`spanlb doctor` shows each node's region and why one is left out",
	"NoAccount":       "`kubectl get cloudaccounts` shows the accounts that there are",
	"NotGranted":      "ask whoever runs the cluster for a grant in the CloudAccount",
	"CloudError": "spanlb tries again by itself; if it lasts, run `spanlb doctor` and read the " +
		"controller's log",
	"Throttled":    "wait; if it lasts, give spanlb a token that nothing else uses",
	"EditsWaiting": "wait, or ask whoever runs the cluster for a larger share in the namespace's grant",
	"Refused": "change the quota or the admission policy that the message names; " +
		"spanlb tries again by itself",
	"NoNodes": "bring nodes back, or delete the Service to give its balancers up",
	"Restoring": "apply your present manifests, then: " +
		"kubectl annotate cloudaccounts --all spanlb.dev/restoring-",
	"DrainedRegionAnswered": "run the Service in another region too, or end the drain with `spanlb undrain`",
	"DNSNotPublished":       "run `spanlb doctor`",
	"NoCoordinates":         "ask whoever runs the cluster to add them to the CloudAccount",
	"NotSteered":            "ask whoever runs the cluster to change how the zone is served",
	"AAAAWithheld":          "nothing, if all clients have IPv4; `spanlb explain` shows the shares",
	"Working":               wait,
	"Provisioning":          wait,
	"HandingBack":           wait,
	"Deleting":              wait,
}

// next returns the step for a reason. The account is empty if none is involved.
func (c *collector) next(reason, account string) string {
	secret := "its Secret"
	if a := c.Accounts[account]; a != nil && a.Spec.CredentialsSecret != "" {
		secret = "the Secret " + c.ControllerNamespace + "/" + a.Spec.CredentialsSecret
	}
	switch reason {
	case "Unauthorized", "NoCredentials", "ProjectChanged":
		return fmt.Sprintf("put working credentials for CloudAccount %s in %s; spanlb takes them up at once, "+
			"and `spanlb doctor` tests them", account, secret)
	case "InvalidAccount":
		return "correct the account: kubectl edit cloudaccount " + cmp.Or(account, "NAME")
	case "NoEndpoints", "NoHealthyTargets":
		return fmt.Sprintf(
			"see where its Pods are: `kubectl get endpointslices -n %s -l kubernetes.io/service-name=%s`",
			c.key.Namespace, c.key.Name)
	}
	if step, ok := steps[reason]; ok {
		return step
	}
	return fmt.Sprintf("do as the message says; `kubectl describe service -n %s %s` has the events",
		c.key.Namespace, c.key.Name)
}
