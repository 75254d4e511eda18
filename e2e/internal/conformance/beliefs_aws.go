package conformance

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/regions/v1alpha1"
)

func (l Live) awsExperiments() []Experiment {
	policy := Experiment{
		Name: "iam-policy", Claim: "spanlb's IAM policy is enough to create, edit and delete an NLB with TLS.",
		run: policySuffices, prepare: func(l Live, spec *providers.Spec) {
			spec.Ports[0].TerminateTLS = true
			spec.Options = providers.Options{"service.beta.kubernetes.io/aws-load-balancer-ssl-cert": l.Certificate}
		},
	}
	if !l.PolicyOnly || l.Certificate == "" {
		policy.Lacks = "it needs --aws-certificate, and credentials that have only that policy (--aws-policy-only)"
	}
	return []Experiment{
		{Name: "mixed-tags", Claim: "DescribeTags takes a balancer and a target group in one call.", run: mixedTags},
		policy,
		{
			Name: "classic-main-job", Claim: "A Classic Load Balancer does the main job too.",
			prepare: func(_ Live, spec *providers.Spec) { AskForClassic(spec) }, run: mainJob,
		},
		{
			Name: "classic-proxy-check", Claim: "Classic's PROXY header does not reach the check of policy Local.",
			run: checkHasNoProxyHeader, prepare: func(_ Live, spec *providers.Spec) {
				AskForClassic(spec)
				spec.HealthCheck.Interval.Duration, spec.HealthCheck.Threshold = 5*time.Second, 2
			},
		},
	}
}

// AskForClassic makes a spec that of an AWS Classic Load Balancer.
func AskForClassic(spec *providers.Spec) {
	spec.Options = providers.Options{"service.beta.kubernetes.io/aws-load-balancer-type": "classic"}
}

// checkHasNoProxyHeader goes by the target's health, since kube-proxy fails a check that begins with a header.
func checkHasNoProxyHeader(x *experiment) (bool, string) {
	first := x.live.Backends.Old.Names[0]
	x.converge(first)
	x.spec.Ports[0].ProxyProtocol = v1alpha1.ProxyProtocolV1
	x.ensure(x.driver, &x.spec)
	for until := time.Now().Add(x.live.Watch); x.health().Healthy == 1; x.pause(0) {
		if time.Now().After(until) {
			return true, fmt.Sprintf("with PROXY v1 on its port, the target stayed healthy for %s", x.live.Watch)
		}
	}
	x.spec.Ports[0].ProxyProtocol = v1alpha1.NoProxyProtocol
	x.converge(first)
	return false, "the target failed its check with PROXY v1 on its port, and passed again without"
}

// elb returns a client with the driver's identity, for the requests that the driver never makes.
func (x *experiment) elb(ctx context.Context) *elb.Client {
	cfg := sdk.Config{Region: x.Region, HTTPClient: &http.Client{Transport: x.Account.Transport}}
	if x.Account.Credentials == nil {
		var err error
		cfg, err = config.LoadDefaultConfig(ctx, config.WithRegion(x.Region),
			config.WithBaseEndpoint(x.Account.Endpoint))
		x.must(err)
	} else {
		cfg.Credentials = credentials.NewStaticCredentialsProvider(
			x.credential("access-key-id"), x.credential("secret-access-key"), x.credential("session-token"))
	}
	if x.Account.Endpoint != "" {
		cfg.BaseEndpoint = &x.Account.Endpoint
	}
	if role := x.Account.Options["role-arn"]; role != "" {
		cfg.Credentials = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), role,
			func(o *stscreds.AssumeRoleOptions) {
				if id := x.Account.Options["external-id"]; id != "" {
					o.ExternalID = &id
				}
			})
	}
	return elb.NewFromConfig(cfg)
}

func mixedTags(x *experiment) (bool, string) {
	x.ensure(x.driver, &x.spec)
	ctx, cancel := x.uninterrupted()
	defer cancel()
	api := x.elb(ctx)
	groups, err := api.DescribeTargetGroups(ctx, &elb.DescribeTargetGroupsInput{LoadBalancerArn: &x.spec.ID})
	x.must(err)
	if len(groups.TargetGroups) == 0 {
		x.fatalf("AWS lists no target group of the NLB")
	}
	arns := []string{x.spec.ID, sdk.ToString(groups.TargetGroups[0].TargetGroupArn)}
	tags, err := api.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: arns})
	if e, ok := errors.AsType[smithy.APIError](err); ok && e.ErrorCode() == "ValidationError" {
		return false, "AWS answered: " + e.ErrorMessage()
	}
	x.must(err)
	n := len(tags.TagDescriptions)
	return n == len(arns), fmt.Sprintf("AWS returned the tags of %d of the 2", n)
}

func policySuffices(x *experiment) (bool, string) {
	_, e := x.tryEnsure(x.driver, &x.spec)
	if e == nil {
		x.spec.Targets, x.spec.Ports[0].NodePort = x.Nodes[1:2], x.live.Backends.New.NodePort
		_, e = x.tryEnsure(x.driver, &x.spec)
	}
	if e == nil {
		e = x.tryDelete(x.driver, x.spec)
	}
	if e == nil {
		return true, "AWS refused no call; that the credentials have no other policy is your word"
	}
	if e.Reason != providers.ReasonUnauthorized {
		x.fatalf("%s: %v", e.Reason, e)
	}
	return false, e.Message
}
