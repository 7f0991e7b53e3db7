# shellcheck shell=bash
# Downloading models. Source it after common.sh. A file gets its name only once it is whole.

hub=${HF_ENDPOINT:-https://huggingface.co}
hub=${hub%/}

# Runs curl, with HF_TOKEN if the URL is the hub's, and prints the HTTP status. request URL CURL_OPTION...
request() {
    local url=$1 header=
    shift
    [[ -n ${HF_TOKEN:-} && $url == "$hub"/* ]] && header="Authorization: Bearer $HF_TOKEN"
    curl --location --fail --globoff --connect-timeout 30 --speed-limit 1 --speed-time 300 \
        --write-out '%{http_code}' --header @- "$@" -- "$url" <<<"$header"
}

# download URL FILE. Goes on from where an earlier try stopped, if the server still has the same file.
download() {
    local url=$1 file=$2 status
    [[ -e $file ]] && return
    need curl
    mkdir -p "$(dirname "$file")"
    say "Downloading $url"
    local options=(--progress-bar --output "$file.part") version=
    [[ -s $file.part && -s $file.etag ]] && version=$(<"$file.etag")
    if [[ -z $version ]] || ! status=$(request "$url" "${options[@]}" --continue-at - --header "If-Range: $version"); then
        # 200 and 416 mean that the server will not send just the rest.
        [[ -z $version || $status == 200 || $status == 416 ]] || explain_failure "$url" "$status"
        rm -f "$file.part"
        status=$(request "$url" "${options[@]}" --etag-save "$file.etag") || explain_failure "$url" "$status"
    fi
    mv "$file.part" "$file"
    rm -f "$file.etag"
}

explain_failure() {
    case $2 in
        200 | 206) die "the download broke off; run this again to go on" ;;
        401 | 403) die "$1 was refused (HTTP $2): check the name, and set HF_TOKEN if the model is gated or private" ;;
        404) die "$1 does not exist (HTTP 404)" ;;
        000) die "cannot reach $1" ;;
        *) die "cannot download $1 (HTTP $2)" ;;
    esac
}

# exists URL. Any answer but yes or 404 ends the script, so that a failing network never passes for a missing file.
exists() {
    local status
    need curl
    status=$(request "$1" --silent --head --output /dev/null) && return
    [[ $status == 404 ]] || explain_failure "$1" "$status"
    return 1
}

# download_if_there URL FILE
download_if_there() {
    if [[ -e $2 ]] || exists "$1"; then download "$1" "$2"; fi
}

# The files that the sentence-transformers modules of a folder may have.
module_files() {
    grep -oE '"path": *"[A-Za-z0-9_-]+"' "$1/modules.json" | cut -d '"' -f 4 |
        sed 's|.*|&/config.json &/model.safetensors|'
}

# download_repository OWNER/NAME REVISION FOLDER [FURTHER_FILE]...: a Hugging Face model's configuration, tokenizer and
# weights.
download_repository() {
    local base=$hub/$1/resolve/$2 folder=$3 name
    [[ -d $folder ]] && return
    exists "$base/config.json" || die "$1 has no config.json. For a GGUF repository, give the URL of one of its files"
    for name in config.json generation_config.json tokenizer.json tokenizer_config.json tokenizer.model vocab.txt \
        special_tokens_map.json chat_template.jinja modules.json model.safetensors.index.json "${@:4}"; do
        download_if_there "$base/$name" "$folder.part/$name"
    done
    if [[ -e $folder.part/modules.json ]]; then
        for name in sentence_bert_config.json config_sentence_transformers.json $(module_files "$folder.part"); do
            download_if_there "$base/$name" "$folder.part/$name"
        done
    fi
    local weights=model.safetensors index=$folder.part/model.safetensors.index.json
    [[ -e $index ]] && weights=$(grep -oE '"[A-Za-z0-9_.-]+\.safetensors"' "$index" | tr -d '"' | sort -u)
    for name in $weights; do
        download "$base/$name" "$folder.part/$name"
    done
    mv "$folder.part" "$folder"
}
