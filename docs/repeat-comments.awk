/^\/\*\*/ { comment = ""; reading = 1 }
reading { comment = comment $0 "\n"; reading = $0 !~ /\*\//; used = 0; print; next }
/^$/ { comment = "" }
/^SN_(API|EXPORT) / && used++ { printf "%s", comment }
{ print }
