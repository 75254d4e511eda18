package aws

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	clb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	clbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/spanlb/spanlb/providers"
	"github.com/spanlb/spanlb/providers/internal/sharing"
)

const (
	// userKeysTag records which tags came from the Service. So a tag that the Service drops can be removed, while those
	// of other tools stay.
	userKeysTag = providers.TagPrefix + "tags"
	// adoptingTag is on a balancer whose parts are yet to be taken over.
	adoptingTag      = providers.TagPrefix + "adopting"
	clusterTagPrefix = "kubernetes.io/cluster/"
	// maxUserTags leaves room for spanlb's own among the 50 that AWS allows.
	maxUserTags = 40
	tagBatch    = 20
	// maxCacheAge is how long cached tags count as proof that a resource has no owner. No listing older than this is
	// used either.
	maxCacheAge = 10 * time.Minute
)

type tags map[string]string

func ec2Tags(list []ec2types.Tag) tags {
	t := make(tags, len(list))
	for _, tag := range list {
		t[value(tag.Key)] = value(tag.Value)
	}
	return t
}

func (t tags) forEC2() []ec2types.Tag {
	return each(sortedKeys(t), func(key string) ec2types.Tag { return ec2types.Tag{Key: &key, Value: new(t[key])} })
}

func (t tags) forELB() []elbtypes.Tag {
	return each(sortedKeys(t), func(key string) elbtypes.Tag { return elbtypes.Tag{Key: &key, Value: new(t[key])} })
}

func (t tags) forClassic() []clbtypes.Tag {
	return each(sortedKeys(t), func(key string) clbtypes.Tag { return clbtypes.Tag{Key: &key, Value: new(t[key])} })
}

func (t tags) clusterKeys() []string {
	return where(sortedKeys(t), func(key string) bool { return strings.HasPrefix(key, clusterTagPrefix) })
}

func ownerKey(o providers.Owner) string { return "owner:" + o.Name("") }

// wantedTags returns the tags for the balancer and each of its parts.
func (op *operation) wantedTags() tags {
	want := tags{}
	if user := userTags.Get(op.Spec.Options); len(user) > 0 && op.Spec.Mode == providers.Serve {
		maps.Copy(want, user)
		want[userKeysTag] = strings.Join(each(sortedKeys(user), keyDigest), ":")
	}
	maps.Copy(want, op.Spec.Owner.Tags())
	return want
}

// withRoster adds the spec's roster, which only the balancer itself carries.
func (op *operation) withRoster(want tags) tags {
	maps.Copy(want, sharing.Roster(op.Spec, nil))
	return want
}

// keyDigest is short enough for maxUserTags of them to fit one tag's value.
func keyDigest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:3])[:5]
}

// obsolete returns the keys that spanlb once set and no longer wants.
func (op *operation) obsolete(have, want tags) []string {
	if op.Spec.Mode != providers.Serve {
		return nil
	}
	digests := strings.Split(have[userKeysTag], ":")
	return where(sortedKeys(have), func(key string) bool {
		_, wanted := want[key]
		return !wanted &&
			(key == userKeysTag || key == providers.PreservedTag || slices.Contains(digests, keyDigest(key)))
	})
}

// syncTags retags the balancer last, so that its tags show a take-over by this install only once every part is taken
// over.
func (op *operation) syncTags(ctx context.Context) error {
	want := op.wantedTags()
	for _, g := range op.ownGroups {
		if err := op.retag(ctx, g.id, &g.tags, want, op.obsolete(g.tags, want)); err != nil {
			return err
		}
	}
	for _, g := range op.ownTargetGroups {
		if err := op.retag(ctx, g.arn, &g.tags, want, op.obsolete(g.tags, want)); err != nil {
			return err
		}
	}
	if op.Spec.Mode == providers.Preserve {
		want[providers.PreservedTag] = "true"
	}
	left := where(sortedKeys(op.Spec.Roster), func(key string) bool {
		return op.Spec.Roster[key] == "" && op.lb.tags[key] != ""
	})
	want = op.withRoster(want)
	return op.retag(ctx, op.lb.arn, &op.lb.tags, want, append(op.obsolete(op.lb.tags, want), left...))
}

// retag writes the tags that differ. It removes before it adds, because userKeysTag must list a tag until that tag is
// removed.
func (op *operation) retag(ctx context.Context, id string, have *tags, want tags, remove []string) error {
	add := maps.Clone(want)
	maps.DeleteFunc(add, func(key, v string) bool {
		old, ok := (*have)[key]
		return ok && old == v && !slices.Contains(remove, key)
	})
	if len(add)+len(remove) == 0 {
		return nil
	}
	next := tags{}
	maps.Copy(next, *have)
	*have = next
	if len(remove) > 0 {
		err := op.removeTags(ctx, id, remove)
		if op.wrote(err, "removed tags %s from %s", joinNames(remove), shortID(id)) != nil {
			return err
		}
		maps.DeleteFunc(next, func(key, _ string) bool { return slices.Contains(remove, key) })
	}
	if len(add) > 0 {
		if err := op.wrote(op.addTags(ctx, id, add), "tagged %s", shortID(id)); err != nil {
			return err
		}
		maps.Copy(next, add)
	}
	return nil
}

func (op *operation) addTags(ctx context.Context, id string, t tags) (err error) {
	if !isARN(id) {
		_, err = op.api.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: t.forEC2()})
		return err
	}
	defer op.tags.drop(id)
	if isClassicARN(id) {
		_, err = op.api.classic.AddTags(ctx,
			&clb.AddTagsInput{LoadBalancerNames: []string{idOf(id)}, Tags: t.forClassic()})
		return err
	}
	_, err = op.api.AddTags(ctx, &elb.AddTagsInput{ResourceArns: []string{id}, Tags: t.forELB()})
	return err
}

func (op *operation) removeTags(ctx context.Context, id string, keys []string) (err error) {
	if !isARN(id) {
		list := each(keys, func(key string) ec2types.Tag { return ec2types.Tag{Key: &key} })
		_, err = op.api.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{id}, Tags: list})
		return err
	}
	defer op.tags.drop(id)
	if isClassicARN(id) {
		list := each(keys, func(key string) clbtypes.TagKeyOnly { return clbtypes.TagKeyOnly{Key: &key} })
		_, err = op.api.classic.RemoveTags(ctx, &clb.RemoveTagsInput{LoadBalancerNames: []string{idOf(id)}, Tags: list})
		return err
	}
	_, err = op.api.RemoveTags(ctx, &elb.RemoveTagsInput{ResourceArns: []string{id}, TagKeys: keys})
	return err
}

func isARN(id string) bool { return strings.HasPrefix(id, "arn:") }

// shortID gives the name within the ARN of a balancer or target group, and any other id as it is.
func shortID(id string) string {
	if parts := strings.Split(id, "/"); len(parts) >= 3 {
		return parts[len(parts)-2]
	}
	return idOf(id)
}
