package aws_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/spanlb/spanlb/e2e/internal/sim"
	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/simtest"
)

// reads returns the error codes of an ELB and an EC2 listing.
func (f *fixture) reads() []string {
	return []string{code(f.elb.DescribeLoadBalancers(f.Context(), nil)), code(f.ec2.DescribeVpcs(f.Context(), nil))}
}

func (f *fixture) as(region, key, secret string) *fixture {
	other, config := *f, f.config(region, key, secret)
	other.elb, other.ec2 = elb.NewFromConfig(config), ec2.NewFromConfig(config)
	return &other
}

func (f *fixture) listed() int {
	return len(must(f.elb.DescribeLoadBalancers(f.Context(), nil)).LoadBalancers)
}

func TestCredentialScope(t *testing.T) {
	f := start(t)
	lb := f.balancer("web")
	f.cloud.AddKey(aws.Key{Account: "444455556666", ID: "OTHER", Secret: "s"})
	elsewhere := f.as("us-east-1", aws.AccessKeyID, aws.SecretAccessKey)
	equal(f, []int{f.listed(), elsewhere.listed(), f.as(home, "OTHER", "s").listed()}, []int{1, 0, 0})
	equal(f, elsewhere.state(lb), "ValidationError")
	equal(f, f.as(home, "UNKNOWN", "s").reads(), []string{"InvalidClientTokenId", "AuthFailure"})
	equal(f, f.as(home, "OTHER", "wrong").reads(), []string{"SignatureDoesNotMatch", "AuthFailure"})
	equal(f, f.as("af-south-1", "OTHER", "s").reads(), []string{"InvalidClientTokenId", "AuthFailure"})
}

func TestPolicy(t *testing.T) {
	f := start(t)
	f.cloud.AddKey(aws.Key{ID: "NARROW", Secret: "s", Allow: []string{"elasticloadbalancing:Create*"}})
	narrow, in := f.as(home, "NARROW", "s"), f.groupInput("web", "TCP")
	equal(f, narrow.reads(), []string{"AccessDenied", "UnauthorizedOperation"})
	equal(f, code(narrow.elb.CreateTargetGroup(f.Context(), in)), "")
	in.Tags = []types.Tag{{Key: new("k")}}
	equal(f, code(narrow.elb.CreateTargetGroup(f.Context(), in)), "AccessDenied")
}

func TestAssumeRole(t *testing.T) {
	f := start(t)
	role := f.cloud.AddRole(aws.Role{Account: "444455556666", Name: "balancers", ExternalID: "x1"})
	config := f.config(home, aws.AccessKeyID, aws.SecretAccessKey)
	base := sts.NewFromConfig(config)
	equal(f, *must(base.GetCallerIdentity(f.Context(), nil)).Account, aws.AccountID)
	equal(f, code(stscreds.NewAssumeRoleProvider(base, role).Retrieve(f.Context())), "AccessDenied")
	config.Credentials = stscreds.NewAssumeRoleProvider(base, role, func(o *stscreds.AssumeRoleOptions) {
		o.ExternalID, o.RoleSessionName = new("x1"), "test"
	})
	equal(f, *must(sts.NewFromConfig(config).GetCallerIdentity(f.Context(), nil)).Arn,
		"arn:aws:sts::444455556666:assumed-role/balancers/test")
}

func TestThrottlingIsPerBucketAndRegion(t *testing.T) {
	f := start(t)
	f.limit(func(l *aws.Limits) {
		l.Rates = map[aws.Bucket]aws.Rate{
			aws.BucketDescribe: {Burst: 1}, aws.BucketEC2Describe: {Burst: 2}, aws.BucketModify: {Burst: 1},
		}
	})
	equal(f, f.reads(), []string{"", ""})
	equal(f, f.reads(), []string{"Throttling", ""})
	equal(f, f.reads(), []string{"Throttling", "RequestLimitExceeded"})
	equal(f, code(f.elb.CreateTargetGroup(f.Context(), f.groupInput("web", "TCP"))), "")
	equal(f, f.as("us-east-1", aws.AccessKeyID, aws.SecretAccessKey).reads(), []string{"", ""})
}

func TestFaultsThatRefuse(t *testing.T) {
	f := start(t)
	for kind, want := range map[sim.FaultKind][]string{
		sim.Throttle:     {"Throttling", "RequestLimitExceeded"},
		sim.ServerError:  {"InternalFailure", "InternalError"},
		sim.RevokedToken: {"InvalidClientTokenId", "AuthFailure"},
		sim.DeadRegion:   {"ServiceUnavailable", "Unavailable"},
	} {
		lift := f.env.Inject(sim.Fault{Kind: kind, Provider: "aws", Region: home})
		equal(f, f.reads(), want)
		lift()
	}
	f.env.Inject(sim.Fault{Kind: sim.QuotaFull})
	equal(f, code(f.elb.CreateLoadBalancer(f.Context(), f.balancerInput("web"))), "TooManyLoadBalancers")
}

func TestFaultsInProvisioning(t *testing.T) {
	f := start(t)
	f.env.Inject(sim.Fault{Kind: sim.ActionFails, Count: 1})
	equal(f, f.state(f.balancer("fails")), "failed")
	lift := f.env.Inject(sim.Fault{Kind: sim.ActionHangs})
	lb := f.balancer("hangs")
	equal(f, f.state(lb), "provisioning")
	lift()
	equal(f, f.state(lb), "active")
}

func TestFaultsThatMislead(t *testing.T) {
	f := start(t)
	f.env.Inject(sim.Fault{Kind: sim.LostReply, Operation: "CreateLoadBalancer", Count: 1})
	equal(f, code(f.elb.CreateLoadBalancer(f.Context(), f.balancerInput("lost"))) != "", true)
	entry := f.env.Writes()[0]
	equal(f, []any{entry.Operation, entry.Region, entry.Committed}, []any{"CreateLoadBalancer", home, true})

	lift := f.env.Inject(sim.Fault{Kind: sim.StaleListing})
	lb := f.balancer("new")
	equal(f, f.listed(), 1)
	equal(f, f.state(lb), "active")
	lift()

	lift = f.env.Inject(sim.Fault{Kind: sim.LostScope})
	equal(f, f.listed(), 0)
	equal(f, f.deleteBalancer(lb), "AccessDenied")
	lift()

	lift = f.env.Inject(sim.Fault{Kind: sim.LateCommit})
	equal(f, f.deleteBalancer(lb) != "", true)
	equal(f, f.listed(), 2)
	lift()
	simtest.Becomes(f, f.listed, 1)
}
