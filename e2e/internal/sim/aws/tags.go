package aws

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spanlb/spanlb/e2e/internal/sim/lists"
)

// elbTagText matches the characters allowed in ELB tags. EC2 allows any character.
var elbTagText = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)

func (c *call) parseTags(list []query) (Tags, error) {
	tags := Tags{}
	for _, tag := range list {
		key, value := tag.str("Key"), tag.str("Value")
		_, repeated := tags[key]
		switch {
		case key == "" || utf8.RuneCountInString(key) > 128 || utf8.RuneCountInString(value) > 256:
			return nil, c.invalid("Tag '%s' must have a key of 1 to 128 characters and a value of at most 256", key)
		case strings.HasPrefix(strings.ToLower(key), "aws:"):
			return nil, c.invalid("Tag keys starting with 'aws:' are reserved for internal use")
		case !c.isEC2() && !elbTagText.MatchString(key+value):
			return nil, c.invalid("Tag '%s' must satisfy regular expression pattern: %s", key, elbTagText)
		case repeated && c.isEC2():
			return nil, c.invalid("Duplicate tag key '%s' specified", key)
		case repeated:
			return nil, refuse("DuplicateTagKeys", "Tag key '%s' was specified more than once", key)
		}
		tags[key] = value
	}
	return tags, c.checkTagCount(tags)
}

func (c *call) checkTagCount(tags Tags) error {
	switch {
	case len(tags) <= c.cloud.limits.Tags:
		return nil
	case c.isEC2():
		return refuse("TagLimitExceeded", "The maximum number of tags for a resource has been reached")
	}
	return refuse("TooManyTags", "The quota for the number of tags per resource has been reached")
}

// elbTags reads the tags of an ELB call. Setting tags also needs the AddTags permission.
func (c *call) elbTags() (Tags, error) {
	if !c.has("Tags") {
		return nil, nil
	}
	if len(c.list("Tags")) == 0 {
		return nil, validation(
			"Value at 'tags' failed to satisfy constraint: Member must have length greater than or equal to 1")
	}
	if err := c.caller.permit(serviceELB, "AddTags"); err != nil {
		return nil, err
	}
	return c.parseTags(c.list("Tags"))
}

// ec2Tags reads the tags of an EC2 call that creates a type of resource.
func (c *call) ec2Tags(resourceType string) (Tags, error) {
	var list []query
	for _, spec := range c.list("TagSpecification") {
		if spec.str("ResourceType") != resourceType {
			return nil, c.invalid("'%s' is not a valid taggable resource type for this operation",
				spec.str("ResourceType"))
		}
		if len(spec.list("Tag")) == 0 {
			return nil, c.invalid("Tag specification must have at least one tag")
		}
		if err := c.caller.permit(serviceEC2, "CreateTags"); err != nil {
			return nil, err
		}
		list = append(list, spec.list("Tag")...)
	}
	return c.parseTags(list)
}

func (c *call) tag(list []resource, tags Tags) error {
	merged, err := lists.TryMap(list, func(r resource) (Tags, error) {
		next := Tags{}
		maps.Copy(next, r.resource().Tags)
		maps.Copy(next, tags)
		return next, c.checkTagCount(next)
	})
	for i, next := range merged {
		list[i].resource().Tags = next
	}
	return err
}

func (c *call) elbResources() ([]resource, error) {
	if len(c.list("ResourceArns")) == 0 {
		return nil, validation("At least one resource ARN must be specified")
	}
	return elbBatch(c, "ResourceArns", func(arn string) (resource, error) {
		switch {
		case strings.Contains(arn, ":targetgroup/"):
			return c.targetGroup(arn)
		case strings.Contains(arn, ":listener/"):
			return c.listener(arn)
		}
		return c.loadBalancer(arn)
	})
}

func addTags(c *call) (fields, error) {
	list, err := c.elbResources()
	tags, badTags := c.elbTags()
	if err := cmp.Or(c.require("Tags"), badTags, err); err != nil {
		return nil, err
	}
	return nil, c.tag(list, tags)
}

func removeTags(c *call) (fields, error) {
	list, err := c.elbResources()
	if err := cmp.Or(c.require("TagKeys.member.1"), err); err != nil {
		return nil, err
	}
	for _, r := range list {
		for _, key := range c.strs("TagKeys") {
			delete(r.resource().Tags, key)
		}
	}
	return nil, nil
}

func describeTags(c *call) (fields, error) {
	list, err := c.elbResources()
	if err != nil {
		return nil, err
	}
	kinds := lists.Map(list, func(r resource) string { return strings.Split(idOf(r), "/")[0] })
	if c.cloud.guesses.TagsOfOneKind && len(slices.Compact(kinds)) > 1 {
		return nil, validation("All resources must be of the same type")
	}
	return fields{members("TagDescriptions", list, func(r resource) fields {
		return fields{text("ResourceArn", idOf(r)), r.resource().Tags.members()}
	})}, nil
}

func (t Tags) members() element {
	return members("Tags", t.keys(), func(key string) fields {
		return fields{text("Key", key), always("Value", t[key])}
	})
}

func (t Tags) keys() []string { return slices.Sorted(maps.Keys(t)) }

func (t Tags) tagSet() element {
	return when(len(t) > 0, items("tagSet", t.keys(), func(key string) fields {
		return fields{text("key", key), always("value", t[key])}
	}))
}

func (c *call) ec2Resource(id string) (resource, error) {
	switch prefix, _, _ := strings.Cut(id, "-"); prefix {
	case "sg":
		return c.securityGroup(id)
	case "sgr":
		return lookup(c, ruleKind, c.rules(), id)
	case "vpc":
		return c.vpc(id)
	case "subnet":
		return lookup(c, subnetKind, c.Subnets, id)
	case "i":
		return lookup(c, instanceKind, c.Instances, id)
	case "eni":
		return lookup(c, interfaceKind, c.Interfaces, id)
	case "eipalloc":
		return c.elasticIP(id)
	}
	return nil, refuse("InvalidID", "The ID '%s' is not valid", id)
}

func createTags(c *call) (fields, error) {
	list, err := lists.TryMap(c.strs("ResourceId"), c.ec2Resource)
	tags, badTags := c.parseTags(c.list("Tag"))
	if err := cmp.Or(c.require("ResourceId.1", "Tag.1"), err, badTags); err != nil {
		return nil, err
	}
	return succeeded(), c.tag(list, tags)
}

// deleteTags deletes a tag given with a value only if it has that value, and
// every tag if none is given.
func deleteTags(c *call) (fields, error) {
	list, err := lists.TryMap(c.strs("ResourceId"), c.ec2Resource)
	if err := cmp.Or(c.require("ResourceId.1"), err); err != nil {
		return nil, err
	}
	for _, r := range list {
		maps.DeleteFunc(r.resource().Tags, func(key, value string) bool {
			return !c.has("Tag") || slices.ContainsFunc(c.list("Tag"), func(tag query) bool {
				return tag.str("Key") == key && tag.strOr("Value", value) == value
			})
		})
	}
	return succeeded(), nil
}

func succeeded() fields { return fields{flag("return", true)} }
