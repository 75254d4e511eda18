package aws

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spanlb/spanlb/providers"
)

// driverActions returns the IAM action of each function in client, through which all of the driver's requests go. It
// fails the test if the driver never calls one of them.
func driverActions(t *testing.T) (actions []string) {
	files, _ := filepath.Glob("*.go")
	var source strings.Builder
	for _, name := range where(files, func(name string) bool { return !strings.HasSuffix(name, "_test.go") }) {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		source.Write(text)
	}
	clients := map[string]reflect.Type{
		"api.": reflect.TypeFor[client](), "api.classic.": reflect.TypeFor[classicClient](),
	}
	for path, fields := range clients {
		for field := range fields.Fields() {
			if field.Type.Kind() != reflect.Func {
				continue
			}
			if !strings.Contains(source.String(), path+field.Name+"(") {
				t.Errorf("the driver never calls %s%s", path, field.Name)
			}
			// GetCallerIdentity needs no permission, and AssumeRole is the caller's to grant.
			if service := strings.TrimSuffix(filepath.Base(field.Type.In(1).Elem().PkgPath()), "v2"); service != "sts" {
				actions = append(actions, service+":"+field.Name)
			}
		}
	}
	return actions
}

func TestPolicyAllowsExactlyTheDriversCalls(t *testing.T) {
	text, err := os.ReadFile("../../deploy/aws-iam-policy.json")
	if err != nil {
		t.Fatal(err)
	}
	var policy struct {
		Statement []struct {
			Effect string
			Action []string
		}
	}
	if err := json.Unmarshal(text, &policy); err != nil {
		t.Fatal(err)
	}
	var allowed []string
	for _, s := range policy.Statement {
		if s.Effect == "Allow" {
			allowed = append(allowed, s.Action...)
		}
	}
	// AWS makes these with the caller's permissions during a call, or may do so.
	want := append(driverActions(t), "ec2:DescribeAccountAttributes", "ec2:DescribeInternetGateways",
		"ec2:GetSecurityGroupsForVpc", "iam:CreateServiceLinkedRole", "ec2:DescribeAvailabilityZones",
		"ec2:DescribeVpcPeeringConnections", "acm:DescribeCertificate")
	slices.Sort(want)
	slices.Sort(allowed)
	if diff := cmp.Diff(slices.Compact(want), slices.Compact(allowed)); diff != "" {
		t.Errorf("the policy differs from the driver's calls (-driver +policy):\n%s", diff)
	}
	if key, _ := providers.ClusterTag("c"); !strings.Contains(string(text), `"aws:ResourceTag/`+key+`"`) {
		t.Errorf("the policy's conditions do not name the tag %s", key)
	}
	if size := len(strings.Join(strings.Fields(string(text)), "")); size > 6144 {
		t.Errorf("the policy has %d characters; a managed policy takes 6144", size)
	}
}
