"""What a team's script does: serve the checkpoint, and point lm-eval at the server. python serve.py CHECKPOINT OUT"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from transformers import AutoModelForCausalLM, AutoTokenizer

checkpoint, out = sys.argv[1:3]
model, tokenizer = AutoModelForCausalLM.from_pretrained(checkpoint), AutoTokenizer.from_pretrained(checkpoint)


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        ids = tokenizer(request["prompt"], return_tensors="pt").input_ids
        answer = model.generate(ids, max_new_tokens=request["max_tokens"])[0, ids.shape[1] :]
        self.send_response(200)
        self.end_headers()
        choice = {"index": 0, "text": tokenizer.decode(answer, skip_special_tokens=True)}
        self.wfile.write(json.dumps({"choices": [choice]}).encode())


server = HTTPServer(("127.0.0.1", 0), Completions)
threading.Thread(target=server.serve_forever, daemon=True).start()
served = f"model=candidate,base_url=http://127.0.0.1:{server.server_port}/v1/completions,tokenizer_backend=None"
flags = ["--model", "local-completions", "--model_args", served, "--tasks", "benchmarks/copy.yaml", "--log_samples"]
sys.exit(subprocess.run([sys.executable, "-m", "lm_eval", *flags, "--output_path", out], check=False).returncode)
