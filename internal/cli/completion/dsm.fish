# In ~/.config/fish/config.fish: dsm completion fish | source
function __dsm_candidates
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l words (commandline --current-process --cut-at-cursor --tokenize)
    set -l candidates (dsm completion fish --candidates -- $words[2..] "$typed" 2>/dev/null)
    if set -q candidates[1]
        printf '%s\n' $candidates
    else
        __fish_complete_path "$typed"
    end
end
complete --command dsm --no-files --arguments '(__dsm_candidates)'
