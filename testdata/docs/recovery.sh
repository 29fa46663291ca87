dsm init
dsm append billing first
dsm append billing second
# The disk loses the end of the second entry.
pack=.dsm/packs/billing/open.pack
head -c $(($(wc -c <$pack) - 20)) $pack >cut && cat cut >$pack
