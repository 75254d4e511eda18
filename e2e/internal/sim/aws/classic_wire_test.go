package aws_test

import (
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spanlb/spanlb/e2e/internal/sim/aws"
	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

func classicModule(f *fixture) string {
	return strings.TrimSpace(string(must(exec.CommandContext(f.Context(), "go", "list", "-m", "-f", "{{.Dir}}",
		"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing").Output())))
}

// classicForm turns a request, written as in the tables, into its parameters.
func classicForm(names *strings.Replacer, request string) url.Values {
	words := strings.Fields(names.Replace(request))
	form := url.Values{"Action": {words[0]}, "Version": {"2012-06-01"}}
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		form.Set(key, value)
	}
	return form
}

// classicCalls has at least one valid request for each action, and fills every field of its reply.
var classicCalls = []string{
	newClassic + "Tags.member.1.Key=k Tags.member.1.Value=v", newPort, newProxy, newSSLPolicy, newCheck, newClassicTag,
	setCertificate + "443", setListener + "443 PolicyNames.member.1=tls", setBackend + "p", attach + "$publicC",
	enrol + "$spare", "ApplySecurityGroupsToLoadBalancer $web SecurityGroups.member.1=$sg",
	modify + "CrossZoneLoadBalancing.Enabled=true $a.ConnectionSettings.IdleTimeout=90 " +
		"$a.ConnectionDraining.Enabled=true $a.ConnectionDraining.Timeout=30 $a.AccessLog.Enabled=true " +
		"$a.AccessLog.S3BucketName=logs $a.AccessLog.S3BucketPrefix=web $a.AccessLog.EmitInterval=5 " +
		"$a.AdditionalAttributes.member.1.Key=elb.http.desyncmitigationmode " +
		"$a.AdditionalAttributes.member.1.Value=monitor",
	"DescribeLoadBalancers PageSize=1", "DescribeLoadBalancerAttributes $web", "DescribeLoadBalancerPolicies $web",
	"DescribeInstanceHealth $web", "DescribeTags LoadBalancerNames.member.1=web", "DescribeAccountLimits",
	"RemoveTags LoadBalancerNames.member.1=web Tags.member.1.Key=k",
	"DeregisterInstancesFromLoadBalancer $web $i=$spare",
	"DetachLoadBalancerFromSubnets $web Subnets.member.1=$publicC",
	"DeleteLoadBalancerListeners $web LoadBalancerPorts.member.1=443", "DeleteLoadBalancerPolicy $web PolicyName=tls",
	"DeleteLoadBalancer $web",
}

func TestEveryClassicCallHasTheSDKsShape(t *testing.T) {
	f := withClassic(start(t))
	names, dir, untried := f.seedClassic(), classicModule(f.fixture), aws.Actions("classic")
	for _, request := range classicCalls {
		form := classicForm(names, request)
		action := form.Get("Action")
		untried = lists.Without(untried, "Classic"+action)
		dummy := snapshotBody(dir, "request_snapshot", action+".request.snap")
		if status, answer := f.post("elasticloadbalancing", dummy); status >= http.StatusInternalServerError {
			t.Errorf("the snapshot of %s: %s", action, answer)
		}
		for key := range form {
			if !must(url.ParseQuery(dummy)).Has(key) {
				t.Errorf("%s has no parameter %s", action, key)
			}
		}
		status, answer := f.post("elasticloadbalancing", form.Encode())
		if status != http.StatusOK {
			t.Fatalf("%s: %s", request, answer)
		}
		got, want := paths(answer), paths([]byte(snapshotBody(dir, "response_snapshot", action+".response.snap")))
		for _, path := range got {
			if !slices.Contains(want, path) && !strings.Contains(path, "/ResponseMetadata") {
				t.Errorf("the SDK does not know %s", path)
			}
		}
		for _, path := range want {
			unused := strings.Contains(path, "StickinessPolicies/") ||
				strings.HasSuffix(path, "LimitsResult/NextMarker")
			if !slices.Contains(got, path) && !unused {
				t.Errorf("the reply lacks %s", path)
			}
		}
	}
	equal(f.fixture, untried, nil)
}

func TestClassicErrorsAreTheSnapshots(t *testing.T) {
	f := withClassic(start(t))
	names, statuses := f.seedClassic(), map[string]string{"": "200", "ValidationError": "400"}
	pattern := filepath.Join(classicModule(f.fixture), "response_snapshot", "*.error.snap")
	for _, file := range must(filepath.Glob(pattern)) {
		snapshot := string(must(os.ReadFile(file)))
		statuses[regexp.MustCompile(`<Code>(\w+)`).FindStringSubmatch(snapshot)[1]] = snapshot[:3]
	}
	for code, requests := range badClassicRequests {
		for _, request := range requests {
			status, answer := f.post("elasticloadbalancing", classicForm(names, request).Encode())
			if strconv.Itoa(status) != statuses[code] {
				t.Errorf("%s: want status %q for %s, got %d %s", request, statuses[code], code, status, answer)
			}
		}
	}
}
