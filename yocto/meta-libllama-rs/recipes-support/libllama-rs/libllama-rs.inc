# What both recipes need so that a build which does not ask for them never notices them.

# They install the same files as each other, and as any recipe for llama.cpp.
EXCLUDE_FROM_WORLD = "1"

# A local file that is missing stops the parsing of every recipe. A skipped recipe gives its reason only when asked for.
def libllama_rs_skip_without(d, uris, remedy):
    # A .bbappend may have put others in their place.
    in_use = d.getVar("SRC_URI").split()
    for uri in uris.split():
        if uri.startswith("file://") and uri in in_use:
            name = bb.fetch.decodeurl(uri)[2]
            found, places = bb.utils.which(d.getVar("FILESPATH"), name, history=True)
            if not found:
                # Makes BitBake parse the recipe again once the file is there.
                for place in places:
                    bb.parse.mark_dependency(d, place)
                raise bb.parse.SkipRecipe(d.expand("%s is missing: %s" % (name, remedy)))
