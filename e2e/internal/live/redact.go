package live

import (
	"bytes"
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spanlb/spanlb/e2e/internal/conformance"
)

const hidden = "[hidden]"

// private matches what an error may quote and no Secret holds.
var private = regexp.MustCompile(strings.Join([]string{
	`\b(A[KS]IA[A-Z0-9]{16}|\d{11,13})\b`,   // an AWS key id, or an account's or a project's number
	`\b\d{1,3}(\.\d{1,3}){3}\b`,             // an IPv4 address
	`[^\s/"]+:[^\s/"]+@`,                    // the user and password of a URL
	`\b\w{8}(-[[:xdigit:]]{4}){3}-\w{12}\b`, // Azure's id of a subscription, tenant or principal
	`\b(ya29\.|eyJ)[\w.-]+`,                 // an access token of Google's, or a JWT
	`[\w.-]+@[\w.-]+\.gserviceaccount\.com`, // a service account
	`\b(projects/|host project, )[\w.:-]+`,  // any project, such as a Shared VPC's host
}, "|"))

var word = regexp.MustCompile(`[\w-]+`)

// redactor returns a function that hides the accounts' secrets and ids.
func redactor(accounts []conformance.Harness) func(string) string {
	secrets := []string{os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")}
	var projects []string
	for _, h := range accounts {
		secrets = append(secrets, h.Account.Options["external-id"])
		for _, value := range h.Account.Credentials {
			secrets = append(secrets, string(value))
		}
		var key struct {
			Project string `json:"project_id"`
			ID      string `json:"private_key_id"`
			Client  string `json:"client_id"`
			PEM     string `json:"private_key"`
		}
		// Only GCP's accounts have a key, and the driver has refused one that is malformed.
		_ = json.Unmarshal(bytes.TrimLeft(h.Account.Credentials["key.json"], "\ufeff \t\r\n"), &key)
		secrets = append(secrets, key.ID, key.Client)
		// A quote of the key may escape its line ends. A short last line could be part of any text.
		lines := slices.DeleteFunc(strings.Fields(key.PEM), func(line string) bool { return len(line) < 12 })
		secrets = append(secrets, lines...)
		for _, project := range []string{key.Project, h.Account.Options["project"]} {
			projects = append(projects, project[strings.LastIndex(project, ":")+1:]) // A domain may come first.
		}
	}
	// One secret may begin with another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range secrets {
		if secret = strings.TrimSpace(secret); secret != "" {
			pairs = append(pairs, secret, hidden)
		}
	}
	known := strings.NewReplacer(pairs...)
	return func(text string) string {
		// A project's id may be a plain word, and so a part of a name that the user needs.
		return word.ReplaceAllStringFunc(private.ReplaceAllString(known.Replace(text), hidden), func(w string) string {
			if slices.Contains(projects, w) {
				return hidden
			}
			return w
		})
	}
}
