package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/spanlb/spanlb/providers/internal/listing"
	"github.com/spanlb/spanlb/regions"
)

// instanceListTTL is how long the listings of instances and network interfaces are reused, as long as they include
// every target. They are the largest listings, and change least.
const instanceListTTL = time.Minute

type instance struct {
	id, vpc, zone string
	running       bool
	// cluster is the name in its kubernetes.io/cluster/ tag, if it has just one.
	cluster string
	// securityGroups are the security groups of the primary interface.
	securityGroups []string
	// keys are the host names, Name tag and addresses by which a node can be matched to it.
	keys []string
}

func instanceSource(api *client) listing.Source[instance] {
	return listing.Source[instance]{
		ID:   func(i instance) string { return i.id },
		Keys: func(i instance) []string { return i.keys },
		List: func(ctx context.Context) ([]instance, error) {
			return pages(func(token *string) (all []instance, next *string, err error) {
				// An account can hide the instances that AWS manages, such as the nodes of EKS Auto Mode.
				out, err := api.DescribeInstances(ctx, &ec2.DescribeInstancesInput{
					IncludeManagedResources: new(true), NextToken: token, MaxResults: ec2Page,
				})
				for _, r := range value(out).Reservations {
					all = append(all, each(where(r.Instances, alive), instanceOf)...)
				}
				return all, value(out).NextToken, err
			})
		},
	}
}

func alive(i ec2types.Instance) bool {
	return value(i.State).Name != ec2types.InstanceStateNameTerminated
}

func groupIDs(groups []ec2types.GroupIdentifier) []string {
	return each(groups, func(g ec2types.GroupIdentifier) string { return value(g.GroupId) })
}

func instanceOf(i ec2types.Instance) instance {
	out := instance{
		id: value(i.InstanceId), vpc: value(i.VpcId), zone: value(value(i.Placement).AvailabilityZone),
		running: value(i.State).Name == ec2types.InstanceStateNameRunning, securityGroups: groupIDs(i.SecurityGroups),
	}
	for _, n := range i.NetworkInterfaces {
		if n.Attachment != nil && value(n.Attachment.DeviceIndex) == 0 && value(n.Attachment.NetworkCardIndex) == 0 {
			out.securityGroups = groupIDs(n.Groups)
		}
	}
	t := ec2Tags(i.Tags)
	if keys := t.clusterKeys(); len(keys) == 1 {
		out.cluster = strings.TrimPrefix(keys[0], clusterTagPrefix)
	}
	out.keys = []string{"host:" + out.id, "host:" + hostLabel(value(i.PrivateDnsName)), "tag:" + t["Name"]}
	for _, ip := range parseIPs(i.PrivateIpAddress, i.PublicIpAddress, i.Ipv6Address) {
		out.keys = append(out.keys, "ip:"+ip.String())
	}
	return out
}

func hostLabel(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return label
}

func isInstanceID(id string) bool {
	digits, ok := strings.CutPrefix(id, "i-")
	return ok && digits != "" && strings.Trim(digits, "0123456789abcdefghijklmnopqrstuvwxyz") == ""
}

// explicitInstanceID returns the instance id from a node's annotation or providerID, or "".
func explicitInstanceID(n *regions.Node) string {
	if n.InstanceID != "" {
		return n.InstanceID
	}
	id := n.ProviderID[strings.LastIndex(n.ProviderID, "/")+1:]
	if strings.HasPrefix(n.ProviderID, "aws://") && isInstanceID(id) {
		return id
	}
	return ""
}

// instanceOf finds a node's instance: by its explicit id, else by its name or addresses. The error is shown to the user
// as the reason why the node is skipped.
func (op *operation) instanceOf(n *regions.Node) (instance, error) {
	if id := explicitInstanceID(n); id != "" {
		e, ok := op.instances.Get(id)
		if !ok {
			return instance{}, errors.New("the account has no such EC2 instance in this region")
		}
		return e.Value, nil
	}
	keys := []string{"host:" + hostLabel(n.Name)}
	for _, ip := range slices.Concat(n.ExternalIPs, n.InternalIPs) {
		keys = append(keys, "ip:"+ip.String())
	}
	for _, key := range append(keys, "tag:"+n.Name) {
		// Private names and addresses repeat from one VPC to the next.
		matches := where(lookup(op.instances, key), func(i instance) bool { return op.vpc == "" || i.vpc == op.vpc })
		if len(matches) == 1 {
			return matches[0], nil
		}
	}
	return instance{}, errors.New(
		"no single EC2 instance has the node's name or address; set the node's annotation spanlb.dev/instance-id")
}

// nodesCluster returns the cluster name in the tags of the nodes' instances. EKS and kOps set such a tag.
func (op *operation) nodesCluster() string {
	if !op.fleet().hasClusterTags {
		return ""
	}
	for _, n := range slices.Concat(op.Spec.Targets, op.Spec.Standby) {
		if i, _ := op.instanceOf(n); i.cluster != "" {
			return i.cluster
		}
	}
	return ""
}

// syncInstances refreshes the listing of instances if it is old, or does not show a wanted node as running.
func (op *operation) syncInstances(ctx context.Context) error {
	ttl := instanceListTTL
	if op.recalled && !op.Spec.Routine {
		ttl = maxCacheAge // A change does not wait for a listing that the next resync fetches.
	}
	if err := op.instances.Sync(ctx, time.Now().Add(-ttl)); err != nil {
		return err
	}
	// A standby node becomes a target only if there is no other.
	if !slices.ContainsFunc(firstNonEmpty(op.Spec.Targets, op.Spec.Standby), func(n *regions.Node) bool {
		i, err := op.instanceOf(n)
		return err != nil || !i.running
	}) {
		return nil
	}
	return op.instances.Sync(ctx, op.details.since)
}

// targetID returns a node's instance id, or why the node cannot be a target.
func (op *operation) targetID(n *regions.Node, registered map[string]bool) (string, error) {
	i, err := op.instanceOf(n)
	if _, ok := registered[explicitInstanceID(n)]; ok {
		// A registered target stays, even if the listing of instances misses it.
		return explicitInstanceID(n), nil
	}
	_, present := registered[i.id]
	switch {
	case err != nil:
		return "", err
	case present:
	case i.vpc != op.vpc:
		return "", fmt.Errorf("the instance is not in the balancer's VPC, %s", op.vpc)
	case !i.running:
		return "", errors.New("the instance is not running")
	case !op.lb.inZone(i.zone):
		return "", errors.New(noZone(i.zone))
	}
	return i.id, nil
}

func noZone(zone string) string {
	return fmt.Sprintf("the balancer has no subnet in %s: give it one there, and a reserved address if it has any",
		zone)
}
