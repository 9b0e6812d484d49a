#include <CLI/CLI.hpp>
#include <iostream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "cli/commands.h"

namespace epipole::cli {
namespace {

// A command or subcommand, as the parser knows it.
struct Command {
  std::string path;  // Such as "epipole train object".
  const CLI::App* app;

  std::vector<const CLI::App*> GetSubcommands() const { return app->get_subcommands(nullptr); }
  std::vector<const CLI::Option*> GetFlags() const {
    return app->get_options([](const CLI::Option* option) {
      return !option->get_lnames().empty() && !option->get_group().empty();
    });
  }
};

std::vector<Command> CollectCommands(const CLI::App& root) {
  std::vector<Command> commands = {{root.get_name(), &root}};
  for (size_t i = 0; i < commands.size(); ++i) {
    for (const CLI::App* child : commands[i].GetSubcommands()) {
      commands.push_back({commands[i].path + " " + child->get_name(), child});
    }
  }
  return commands;
}

// CLI11 exposes an option's choices only in its help text: TEXT:{auto,cpu,cuda}.
std::string GetOptionChoices(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t brace = type.find('{');
  if (brace == std::string::npos) return "";
  return absl::StrReplaceAll(type.substr(brace + 1, type.find('}') - brace - 1), {{",", " "}});
}

constexpr std::string_view kBashTemplate = R"(_epipole_words() {
  local at=epipole word words=
  for word in "$${COMP_WORDS[@]:1:$$((COMP_CWORD - 1))}"; do
    case "$$at $$word" in $0) at="$$at $$word" ;; esac
  done
  word=$${COMP_WORDS[COMP_CWORD]}
  case "$$at $${COMP_WORDS[COMP_CWORD-1]}" in
$1    *) case "$$at $$word" in
$2    esac ;;
  esac
  COMPREPLY=($$(compgen -W "$$words" -- "$$word"))
}
complete -o default -F _epipole_words epipole
)";

std::string MakeBashScript(const std::vector<Command>& commands) {
  std::vector<std::string> paths;
  std::string values;
  std::string flags;
  std::string subcommands;
  for (const Command& command : commands) {
    paths.push_back(absl::StrCat("'", command.path, "'"));
    std::vector<std::string> names;
    for (const CLI::Option* flag : command.GetFlags()) {
      names.push_back("--" + flag->get_lnames().front());
      if (flag->get_items_expected_max() == 0) continue;
      absl::StrAppend(&values, "    '", command.path, " ", names.back(), "') words='",
                      GetOptionChoices(*flag), "' ;;\n");
    }
    absl::StrAppend(&flags, "      '", command.path, " -'*) words='", absl::StrJoin(names, " "),
                    "' ;;\n");
    names.clear();
    for (const CLI::App* child : command.GetSubcommands()) names.push_back(child->get_name());
    // The deepest first, since a parent's pattern matches its children too.
    subcommands.insert(0, absl::StrCat("      '", command.path, " '*) words='",
                                       absl::StrJoin(names, " "), "' ;;\n"));
  }
  return absl::Substitute(kBashTemplate, absl::StrJoin(paths, "|"), values, flags + subcommands);
}

std::string QuoteForFish(const std::string& text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"'", "\\'"}}), "'");
}

constexpr std::string_view kFishTemplate = R"(function __epipole_at
  set -l path epipole
  for word in (commandline -opc)[2..]
    contains -- "$$path $$word" $0; and set path "$$path $$word"
  end
  test "$$path" = "$$argv"
end
)";

std::string MakeFishScript(const std::vector<Command>& commands) {
  std::vector<std::string> paths;
  std::string lines;
  for (const Command& command : commands) {
    paths.push_back(QuoteForFish(command.path));
    const std::string prefix =
        absl::StrCat("complete -c epipole -n '__epipole_at ", command.path, "'");
    for (const CLI::App* child : command.GetSubcommands()) {
      absl::StrAppend(&lines, prefix, " -f -a ", child->get_name(), " -d ",
                      QuoteForFish(child->get_description()), "\n");
    }
    for (const CLI::Option* flag : command.GetFlags()) {
      const std::string choices = GetOptionChoices(*flag);
      absl::StrAppend(&lines, prefix, " -l ", flag->get_lnames().front(),
                      flag->get_items_expected_max() > 0 ? " -r" : "",
                      choices.empty() ? "" : " -f -a " + QuoteForFish(choices), " -d ",
                      QuoteForFish(flag->get_description()), "\n");
    }
  }
  return absl::Substitute(kFishTemplate, absl::StrJoin(paths, " ")) + lines;
}

// For a file in fpath, or for `source`.
constexpr std::string_view kZshTemplate = R"(#compdef epipole
autoload -Uz bashcompinit && bashcompinit
$0if [[ $$funcstack[1] == _epipole ]]; then _bash_complete -o default -F _epipole_words; fi
)";

}  // namespace

Action DefineCompletionsCommand(CLI::App& command) {
  const auto shell = std::make_shared<std::string>();
  command.add_option("shell", *shell, "The shell to print a script for")
      ->required()
      ->check(CLI::IsMember({"bash", "fish", "zsh"}));
  return [shell, &command] {
    const std::vector<Command> commands = CollectCommands(*command.get_parent());
    if (*shell == "fish") {
      std::cout << MakeFishScript(commands);
    } else {
      const std::string script = MakeBashScript(commands);
      std::cout << (*shell == "zsh" ? absl::Substitute(kZshTemplate, script) : script);
    }
    return absl::OkStatus();
  };
}

}  // namespace epipole::cli
