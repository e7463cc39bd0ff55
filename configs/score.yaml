# Label today's customers with the nightly job's current model, without refitting it.
mode: score
model: ${DATA}/segments
input: ${DATA}/customers/${run_date}
output: ${DATA}/scored
